"""Files and frames of any library as typed columns: reading, the schema and writing."""
