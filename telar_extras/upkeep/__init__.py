"""The private server, copies, export, blanking and the doctor."""
