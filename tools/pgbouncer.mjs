// Installs PgBouncer if it is missing and this user can. conda-forge has no build of it, so it comes from the system.
import { installFromDebian } from "./debian.mjs";
import { findProgram } from "./find-program.mjs";

if (!findProgram("pgbouncer")) installFromDebian("pgbouncer");
