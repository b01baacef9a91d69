/* CHAP secrets kept in files. */
#pragma once

#include "base/fault.h"
#include "iscsi/settings.h"

/* One line, with or without its line end or a BOM. Blocks; a fault never quotes the file's text. */
int secret_read(const char *path, char secret[CHAP_TEXT_SIZE], struct fault *fault);

/* Not a pipe, which has been emptied, nor a descriptor's name, which means another file by now. */
bool secret_can_be_read_again(const char *path);
