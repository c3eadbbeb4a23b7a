"""Looking after a home: `clean`, `delete` and `doctor`."""
