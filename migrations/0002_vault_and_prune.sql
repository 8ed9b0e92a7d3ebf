-- Which key the vault uses. The key itself is never here.
CREATE TABLE llave (
    id BIGINT NOT NULL PRIMARY KEY,
    huella CHAR(16) NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- One version of a secret. cifrado is a 12-byte nonce, then AES-256-GCM's output, with
-- "telar:<clave>:<version>" as its associated data.
CREATE TABLE secreto (
    id BIGINT NOT NULL PRIMARY KEY,
    nombre VARCHAR(200) NOT NULL,
    clave CHAR(32) NOT NULL,                  -- digest of the name, as in nodo
    version INT NOT NULL,
    nodo BIGINT NULL,                         -- the resource that it is tied to
    cifrado MEDIUMBLOB NOT NULL,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    UNIQUE KEY por_clave (clave, version),
    FOREIGN KEY (nodo) REFERENCES nodo (id),
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A request to reveal a secret, granted or not. Its change says who asked, and its reason why not.
CREATE TABLE consulta (
    id BIGINT NOT NULL PRIMARY KEY,
    secreto BIGINT NOT NULL,
    concedida BOOLEAN NOT NULL,
    alta BIGINT NOT NULL,
    FOREIGN KEY (secreto) REFERENCES secreto (id),
    FOREIGN KEY (alta) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

-- A prune. What it archived are the rows of marca that its change opened.
CREATE TABLE poda (
    id BIGINT NOT NULL PRIMARY KEY,
    alta BIGINT NOT NULL,
    baja BIGINT NULL,
    FOREIGN KEY (alta) REFERENCES cambio (id),
    FOREIGN KEY (baja) REFERENCES cambio (id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
