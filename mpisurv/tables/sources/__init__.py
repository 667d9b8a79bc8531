"""Each format of table, as batches of stored cells. A library is imported only for a file that needs it."""
