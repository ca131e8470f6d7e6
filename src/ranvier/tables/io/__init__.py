"""One reader for each file format, and the detection of header, footer and summary rows."""
