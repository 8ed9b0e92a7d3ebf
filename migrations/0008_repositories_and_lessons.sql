ALTER TABLE repositorio ADD COLUMN clase VARCHAR(16) NOT NULL DEFAULT '', ADD COLUMN baja BIGINT NULL;
ALTER TABLE reserva ADD COLUMN ingles BOOLEAN NOT NULL DEFAULT 0;

-- A version of a file of lessons that telar has read or written: on the default branch (rama), or in a checkout (copia).
CREATE TABLE lectura (
    id BIGINT NOT NULL PRIMARY KEY,
    repo VARCHAR(32) NOT NULL,
    ruta TEXT NOT NULL,
    clase VARCHAR(16) NOT NULL,
    cuerpo TEXT NOT NULL,                     -- JSON: its commit, or its checkout
    entradas MEDIUMTEXT NOT NULL,             -- JSON: by a digest of each entry's text, one of its triggers
    huella CHAR(32) NOT NULL,                 -- digest of those
    alta BIGINT NOT NULL,
    KEY por_repo (repo, clase),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- That another telar's export was joined to this one, so that no later export of it adds a row twice.
CREATE TABLE empalme (
    id BIGINT NOT NULL PRIMARY KEY,
    huella CHAR(32) NOT NULL,                 -- digest of that telar's first change
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: by table, runs of its ids and what they became here
    alta BIGINT NOT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
