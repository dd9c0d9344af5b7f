"""From files to rows: lines, tables, labels, source folders and splits. Also the cache and its workers."""
