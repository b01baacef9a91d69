/* CHAP secrets kept in files. */
#include "input/secret.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistr.h>

#include "base/log.h"
#include "base/text.h"
#include "input/lines.h"

#define SECRET_FILE_BYTES_MAX 4096

/* Spaces are kept: they may be part of the secret. */
static const char *take_secret(char *text, char secret[CHAP_TEXT_SIZE])
{
	size_t length = strcspn(text, "\n");

	if (text[length + strspn(text + length, " \t\n")])
		return "has more than one line; leave only the secret in it";
	if (length == 0)
		return "is empty; write the secret in it";
	if (length >= CHAP_TEXT_SIZE)
		return "is longer than 255 bytes; leave only the secret in it";
	if (u8_check((const uint8_t *)text, length))
		return "is not UTF-8 text; save it as UTF-8";
	text_format(secret, CHAP_TEXT_SIZE, "%.*s", (int)length, text);
	return NULL;
}

int secret_read(const char *path, char secret[CHAP_TEXT_SIZE], struct fault *fault)
{
	char *text;
	int error = lines_read(path, SECRET_FILE_BYTES_MAX, &text, fault);

	if (error)
		return error;
	const char *problem = take_secret(text, secret);

	explicit_bzero(text, strlen(text));
	free(text);
	if (!problem && (blank_length(secret) || blank_length(secret + strlen(secret) - 1)))
		log_warning(NULL,
			    "the secret in %s starts or ends with white space, which counts as "
			    "part of it",
			    path);
	return problem ? fault_set(fault, FAULT_USAGE, "the secret file %s %s", path, problem) : 0;
}

bool secret_can_be_read_again(const char *path)
{
	static const char *const descriptors[] = { "/dev/fd/", "/dev/std", "/proc/" };
	struct stat status;

	for (size_t i = 0; i < sizeof(descriptors) / sizeof(*descriptors); i++)
		if (text_starts_with(path, descriptors[i]))
			return false;
	return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}
