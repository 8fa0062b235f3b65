"""Truth tables: by name, from Boolean expressions, from PLA files and from columns of bits."""
