"""The checks: a case in, a result out. To add one, write its module and list it in `table.py`."""
