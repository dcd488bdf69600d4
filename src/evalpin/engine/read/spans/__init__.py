"""The `traces` evidence as spans of one shape, whether an exporter or a framework recorded them."""
