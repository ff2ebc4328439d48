"""Files of rows and columns, as people save them, to typed columns; and results back to files."""
