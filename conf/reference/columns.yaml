# The columns of a feature table, unchanged.
_target_: mirtag.references.ColumnValues
columns: null
