-- The search index. It is derived: never exported, and rebuilt by `telar doctor --reindexar`.
-- A row holds, for one bucket of term hashes and one block of 4,096 records, a 32-bit
-- little-endian entry per term and record: 20 bits of the hash, then 12 of the record's id.
CREATE TABLE indice (
    cubo SMALLINT NOT NULL,
    clase TINYINT NOT NULL,                   -- one of the five node types, facts, or log lines
    bloque INT NOT NULL,
    claves MEDIUMBLOB NOT NULL,
    PRIMARY KEY (cubo, clase, bloque)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
