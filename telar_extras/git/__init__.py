"""What git shows of a checkout. It runs between transactions, never inside one."""
