"""The only code that imports MXNet. Every difference between its builds lives here."""
