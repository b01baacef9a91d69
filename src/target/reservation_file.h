/* The file that carries a unit's reservations through a restart. These calls block. */
#pragma once

#include "unit.h"

/*
 * Sets the unit's reservation_path, unless there is no place for the file, and puts what is stored
 * in force. @state_directory may be NULL.
 */
int reservation_file_open(struct unit *unit, const char *state_directory, struct fault *fault);

/* Durably. Without APTPL, that is to remove the file. */
int reservation_file_save(const struct unit *unit, const struct reservations *reservations,
			  struct fault *fault);
