"""Reading tables and lines of text, as people and programs save them."""
