"""Device selection, Hub downloads, tensor conversion, batching and visualization."""
