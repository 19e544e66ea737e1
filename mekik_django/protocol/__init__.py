"""mekik/1 as plain functions and values: no I/O, no Django. PROTOCOL.md is the specification."""
