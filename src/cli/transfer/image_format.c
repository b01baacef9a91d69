/* Recognises disk images that are not raw. A LUN may hold any bytes, so a match is only a hint. */
#include "image_format.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/list.h"
#include "base/log.h"
#include "base/text.h"
#include "input/url.h"

#define HEAD_BYTES 32
#define QUOTED_SIZE (4 * URL_SHOWN_SIZE + 8)

struct image_format {
	const char *name;	 /* as qemu-img knows it, if it has no @unpacker */
	const char *suffixes[3]; /* of which the last is a tar archive's, if it is compressed */
	const char *magics[3];
	const char *unpacker;
};

static const struct image_format formats[] = {
	{ "qcow2", { ".qcow2", ".qcow" }, { "QFI\xfb" }, NULL },
	{ "vmdk", { ".vmdk" }, { "KDMV", "COWD", "# Disk DescriptorFile" }, NULL },
	{ "vhdx", { ".vhdx" }, { "vhdxfile" }, NULL },
	{ "gzip", { ".gz", ".gzip", ".tgz" }, { "\x1f\x8b" }, "gzip -dc" },
	{ "bzip2", { ".bz2", ".bzip2", ".tbz2" }, { "BZh" }, "bzip2 -dc" },
	{ "xz", { ".xz", NULL, ".txz" }, { "\3757zXZ" }, "xz -dc" },
	/* pzstd begins with a skippable frame. */
	{ "zstd",
	  { ".zst", ".zstd", ".tzst" },
	  { "\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18" },
	  "zstd -dc" },
	{ "lz4", { ".lz4" }, { "\x04\x22\x4d\x18", "\x02\x21\x4c\x18" }, "lz4 -dc" },
	{ "lzip", { ".lz" }, { "LZIP" }, "lzip -dc" },
	{ "lzop", { ".lzo" }, { "\x89LZO" }, "lzop -dc" },
	{ "zip", { ".zip" }, { "PK\3\4" }, "unzip -p" },
	{ "7z", { ".7z" }, { "7z\xbc\xaf\x27\x1c" }, "7z x -so" },
};

static bool ends_with(const char *text, size_t length, const char *suffix)
{
	return suffix && length >= strlen(suffix) &&
	       strncasecmp(text + length - strlen(suffix), suffix, strlen(suffix)) == 0;
}

static const struct image_format *format_of_name(const char *path, size_t length)
{
	for (size_t i = 0; i < ARRAY_LENGTH(formats); i++) {
		for (size_t j = 0; j < ARRAY_LENGTH(formats[i].suffixes); j++) {
			if (ends_with(path, length, formats[i].suffixes[j]))
				return &formats[i];
		}
	}
	return NULL;
}

static const struct image_format *format_of_contents(int fd)
{
	char head[HEAD_BYTES] = "";

	if (pread(fd, head, sizeof(head), 0) < 0)
		return NULL;
	for (size_t i = 0; i < ARRAY_LENGTH(formats); i++) {
		for (size_t j = 0; j < ARRAY_LENGTH(formats[i].magics); j++) {
			const char *magic = formats[i].magics[j];

			if (magic && memcmp(head, magic, strlen(magic)) == 0)
				return &formats[i];
		}
	}
	return NULL;
}

static void quote(const char *prefix, const char *text, char quoted[QUOTED_SIZE])
{
	char shown[URL_SHOWN_SIZE];
	char *end = stpcpy(stpcpy(quoted, "'"), prefix);

	for (const char *at = url_show(text, shown); *at; at++) {
		if (*at == '\'')
			end = stpcpy(end, "'\\''");
		else
			*end++ = *at;
	}
	stpcpy(end, "'");
}

static int append_command(const struct image_format *format, const char *path, const char *name,
			  const char *url, enum image_use use, struct fault *fault)
{
	size_t stem = (size_t)(strrchr(name, '.') - name);
	bool is_tar =
		ends_with(name, stem, ".tar") || ends_with(name, strlen(name), format->suffixes[2]);
	bool compares = use == IMAGE_TO_COMPARE;
	char file[QUOTED_SIZE];
	char lun[QUOTED_SIZE];

	/* Else it could be taken for a flag, or by qemu-img and tar for a protocol or a host. */
	quote(*path == '-' || (*path != '/' && strchr(path, ':')) ? "./" : "", path, file);
	quote("", url, lun);
	if (!format->unpacker && compares)
		return fault_append(fault,
				    "run: iser-attach run %s --read-only -- qemu-img compare -f %s "
				    "-F raw %s {}",
				    lun, format->name, file);
	if (!format->unpacker)
		return fault_append(
			fault, "run: iser-attach run %s -- qemu-img convert -n -f %s -O raw %s {}",
			lun, format->name, file);
	if (format_of_name(name, stem))
		return fault_append(fault, "unpack the image in it to a file first, with: %s %s",
				    format->unpacker, file);
	return fault_append(fault, "run: %s %s | %siser-attach %s - %s", format->unpacker, file,
			    is_tar ? "tar -xOf - | " : "", compares ? "compare" : "copy", lun);
}

int image_format_check_source(const char *path, int fd, const char *url, enum image_use use,
			      struct fault *fault)
{
	const struct image_format *format = format_of_contents(fd);
	char shown[URL_SHOWN_SIZE];
	char resolved[PATH_MAX];
	const char *name = path;

	if (!format || strcmp(path, "-") == 0)
		return 0;
	url_show(path, shown);
	if (format_of_name(name, strlen(name)) != format && realpath(path, resolved))
		name = resolved;
	if (format_of_name(name, strlen(name)) != format) {
		if (!format->unpacker)
			log_warning(shown,
				    "it begins as a %s image does, but is taken as raw bytes; "
				    "--format raw says that this is meant",
				    format->name);
		return 0;
	}
	fault_set(fault, FAULT_USAGE,
		  "%s is a %s file, not a raw image; pass --format raw to take its bytes as they "
		  "are, or ",
		  shown, format->name);
	return append_command(format, path, name, url, use, fault);
}

void image_format_check_destination(const char *path)
{
	const struct image_format *format = format_of_name(path, strlen(path));
	char shown[URL_SHOWN_SIZE];

	if (format)
		log_warning(url_show(path, shown),
			    "it will be a raw image, not the %s file that its name suggests; %s, "
			    "or pass --format raw",
			    format->name,
			    format->unpacker ? "pipe 'iser-attach cat' into the compressor"
					     : "use qemu-img convert under 'iser-attach run'");
}
