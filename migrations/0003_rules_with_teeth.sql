-- One run of a rule's measure on a job. tras is the last change before the run began.
CREATE TABLE medicion (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    regla BIGINT NOT NULL,
    version INT NOT NULL,
    puesto INT NOT NULL,                      -- which of that version's measures
    pasa BOOLEAN NOT NULL,
    linea BIGINT NOT NULL,
    tras BIGINT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (regla) REFERENCES nodo (id),
    FOREIGN KEY (linea) REFERENCES linea (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A request for a person's approval of a job, or the approval itself. texto is what was asked for.
CREATE TABLE aprobacion (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    persona BIGINT NOT NULL,
    concedida BOOLEAN NOT NULL,
    texto MEDIUMTEXT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (persona) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A digest of a resource as a job saw it (pasa is NULL), or a later check of that digest.
CREATE TABLE foto (
    id BIGINT NOT NULL PRIMARY KEY,
    nodo BIGINT NOT NULL,
    trabajo BIGINT NULL,
    cuerpo MEDIUMTEXT NOT NULL,               -- JSON: the path, or the command and its folder
    huella CHAR(64) NULL,
    pasa BOOLEAN NULL,
    tras BIGINT NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (trabajo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
