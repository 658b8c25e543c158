"""What is done with a program: it is executed, assessed, or printed as a script."""
