"""Questions to PostgreSQL's catalog."""

COLUMNS = """
    SELECT attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod)),
           NOT attnotnull, atthasdef OR attidentity <> '' OR typdefault IS NOT NULL, attgenerated <> '',
           col_description(attrelid, attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
BASE_TYPES = """
    SELECT attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), -1)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid WHERE attrelid = to_regclass(?) AND attnum > 0"""
TYPE_NAMES = """
    SELECT format_type(type, modifier) FROM unnest(?::oid[], ?::int[]) WITH ORDINALITY AS given (type, modifier, place)
    ORDER BY place"""
UNIQUE_KEYS = """
    SELECT array_agg(attname::text ORDER BY array_position(indkey::int2[], attnum)), indisprimary
    FROM pg_index JOIN pg_attribute ON attrelid = indrelid
    WHERE indrelid = to_regclass(?) AND indisunique AND indpred IS NULL AND indexprs IS NULL
      AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1])
    GROUP BY indexrelid, indisprimary"""
FOREIGN_KEYS = "SELECT 1 FROM pg_constraint WHERE conrelid = to_regclass(?) AND confrelid = to_regclass(?)"
TAKES_COPY = "SELECT relkind <> 'v' AND NOT row_security_active(oid) FROM pg_class WHERE oid = ?::regclass"
