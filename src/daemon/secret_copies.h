/* The copies that --persist makes of secrets whose files may not last. */
#pragma once

#include "registry.h"

/* Gives each the secret that its volume now has from a file, so that a boot does not undo that. */
void secret_copies_renew(struct daemon_entry *entry);
