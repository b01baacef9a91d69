/* SCSI's padded text fields. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Trims spaces, stops at a NUL, and turns all but printable ASCII into '?'. */
void scsi_text_copy(char *text, size_t size, const uint8_t *field, size_t length);
