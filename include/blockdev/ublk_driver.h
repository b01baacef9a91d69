/* Loading the ublk driver, which, unlike NBD's, the kernel does not load on demand. */
#pragma once

/* For a process that still has root's capabilities, as the daemon does not. Blocks. */
void ublk_driver_load(void);
