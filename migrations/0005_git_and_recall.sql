ALTER TABLE telar ADD COLUMN titular VARCHAR(300) NULL, ADD COLUMN latido DATETIME(6) NULL;

-- A sign by which a git repository is known: the digest of its first commit, of its remote or of
-- its folder. The signs of one repository share `repo`. nodo is the recurso that `telar repo` made of it.
CREATE TABLE repositorio (
    id BIGINT NOT NULL PRIMARY KEY,
    signo CHAR(32) NOT NULL,
    repo CHAR(32) NOT NULL,
    nodo BIGINT NULL,
    alta BIGINT NOT NULL,
    KEY por_signo (signo),
    KEY por_repo (repo),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- Where a lease began (inicio), went on to act (paso), ran its measures (medida), ended (fin), or left
-- changes (cambios).
CREATE TABLE lugar (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    reserva BIGINT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    repo VARCHAR(32) NOT NULL,                -- empty outside a checkout
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: machine, folder, branch, commit, and what was not committed
    alta BIGINT NOT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (reserva) REFERENCES reserva (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A file that a job changed (fichero) or is likely to (previsto), or a commit that it made. With dato,
-- the file (sobre) or command (cuando) that a lesson is about.
CREATE TABLE rastro (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    dato BIGINT NULL,
    clase VARCHAR(16) NOT NULL,
    repo VARCHAR(32) NOT NULL,
    valor TEXT NOT NULL,
    dudoso BOOLEAN NOT NULL,                  -- it may be the work of another job in the same checkout
    alta BIGINT NOT NULL,
    KEY por_valor (clase, valor(100)),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (dato) REFERENCES dato (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- What a lease has been told, so that it is told once. It is no record: reads write it without the
-- lock, and it is not exported. Rows before a lease's last `olvido` no longer count.
CREATE TABLE mostrado (
    reserva BIGINT NOT NULL,
    fecha DATETIME(6) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of what was told
    clase VARCHAR(16) NOT NULL,               -- how: in a briefing, by stopping a call, or after one
    dato BIGINT NULL,                         -- the lesson, if it was one
    PRIMARY KEY (reserva, fecha, clave)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- The index gains two classes, for what jobs left behind and for lessons. Naming it has it rebuilt.
DELETE FROM indice;
