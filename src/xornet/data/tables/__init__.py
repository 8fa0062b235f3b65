"""Tables as people save them. Cells stay as they were written until a column's kind is known."""
