"""From a table's rows to fields: a series, scattered points, or maps. `file` is the `FieldFormat` of every table."""
