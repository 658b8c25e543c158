from opcfg.cli import main

main()
