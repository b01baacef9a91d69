/* Numbers, sizes, durations and switches, as users type and read them. */
#include "input/quantity.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/list.h"
#include "base/text.h"

#define SIZE_PREFIXES "KMGTPE"

/* digits / scale, so that "1.5G" needs no floating point. */
struct decimal {
	uint64_t digits;
	uint64_t scale;
	bool overflowed;
};

/* Longest first. */
static const struct {
	const char *name;
	uint64_t ms;
} time_units[] = {
	{ "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "min", 60000 },
	{ "s", 1000 },	   { "sec", 1000 },  { "", 1000 },   { "ms", 1 },
};

static const char *read_digits(const char *text, bool is_fraction, struct decimal *decimal)
{
	for (; isdigit((unsigned char)*text); text++) {
		if (__builtin_mul_overflow(decimal->digits, 10, &decimal->digits) ||
		    __builtin_add_overflow(decimal->digits, *text - '0', &decimal->digits) ||
		    __builtin_mul_overflow(decimal->scale, is_fraction ? 10 : 1, &decimal->scale))
			decimal->overflowed = true;
	}
	return text;
}

/* Returns the unit that follows the number, or NULL if there is no number. */
static const char *read_decimal(const char *text, struct decimal *decimal)
{
	*decimal = (struct decimal){ .scale = 1 };
	if (!isdigit((unsigned char)*text))
		return NULL;
	text = read_digits(text, false, decimal);
	if (text[0] == '.' && isdigit((unsigned char)text[1]))
		text = read_digits(text + 1, true, decimal);
	return text + strspn(text, " ");
}

static int multiply(const char *text, const struct decimal *decimal, uint64_t unit,
		    const char *smallest, uint64_t *result, struct fault *fault)
{
	uint64_t whole, fraction;

	if (decimal->overflowed ||
	    __builtin_mul_overflow(decimal->digits / decimal->scale, unit, &whole) ||
	    __builtin_mul_overflow(decimal->digits % decimal->scale, unit, &fraction) ||
	    __builtin_add_overflow(whole, fraction / decimal->scale, &whole) || whole > INT64_MAX)
		return fault_set(fault, FAULT_USAGE, "'%.64s' is too large", text);
	if (fraction % decimal->scale)
		return fault_set(fault, FAULT_USAGE,
				 "'%.64s' is not a whole number of %s; use a smaller unit", text,
				 smallest);
	*result = whole;
	return 0;
}

int number_parse(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *number,
		 struct fault *fault)
{
	struct decimal decimal = { .scale = 1 };

	if (!*text || *read_digits(text, false, &decimal) || decimal.overflowed ||
	    decimal.digits < minimum || decimal.digits > maximum)
		return fault_set(fault, FAULT_USAGE,
				 "'%.64s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
				 minimum, maximum);
	*number = decimal.digits;
	return 0;
}

int size_parse(const char *text, uint64_t *bytes, struct fault *fault)
{
	static const char prefixes[] = SIZE_PREFIXES;
	struct decimal decimal;
	const char *unit = read_decimal(text, &decimal);

	if (unit && (!*unit || strcmp(unit, "B") == 0))
		return multiply(text, &decimal, 1, "bytes", bytes, fault);
	const char *prefix = unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;

	if (prefix && strcasecmp(unit + 1, "B") == 0)
		return fault_set(
			fault, FAULT_USAGE,
			"'%.64s' may count in 1000s or in 1024s; write %c or %ciB for 1024s, "
			"or give the number of bytes",
			text, *prefix, *prefix);
	if (!prefix ||
	    (unit[1] && strcasecmp(unit + 1, "i") != 0 && strcasecmp(unit + 1, "iB") != 0))
		return fault_set(fault, FAULT_USAGE,
				 "'%.64s' is not a size; write it as 512, 4K, 64MiB or 1.5G", text);
	return multiply(text, &decimal, UINT64_C(1) << (10 * (prefix - prefixes + 1)), "bytes",
			bytes, fault);
}

int duration_parse(const char *text, uint64_t *ms, struct fault *fault)
{
	struct decimal decimal;
	const char *unit = read_decimal(text, &decimal);

	for (size_t i = 0; unit && i < ARRAY_LENGTH(time_units); i++) {
		if (strcasecmp(unit, time_units[i].name) == 0)
			return multiply(text, &decimal, time_units[i].ms, "milliseconds", ms,
					fault);
	}
	return fault_set(fault, FAULT_USAGE,
			 "'%.64s' is not a duration; write it as 500ms, 10s, 5m or 2h", text);
}

int switch_parse(const char *text, bool *value, struct fault *fault)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };

	for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
		if (strcasecmp(text, words[i]) == 0) {
			*value = i % 2;
			return 0;
		}
	}
	return fault_set(fault, FAULT_USAGE, "'%.64s' is neither true nor false", text);
}

const char *size_format(uint64_t bytes, char text[QUANTITY_TEXT_SIZE])
{
	const char *prefix = SIZE_PREFIXES;
	double amount = (double)bytes / 1024;

	if (bytes < 1024) {
		text_format(text, QUANTITY_TEXT_SIZE, "%" PRIu64 " B", bytes);
		return text;
	}
	for (; amount >= 1023.95; prefix++)
		amount /= 1024;
	bool is_whole = amount == (double)(uint64_t)amount;

	text_format(text, QUANTITY_TEXT_SIZE, "%.*f %ciB", is_whole ? 0 : 1, amount, *prefix);
	return text;
}

const char *duration_format(uint64_t ms, char text[QUANTITY_TEXT_SIZE])
{
	size_t i = 0;

	while (ms % time_units[i].ms)
		i++;
	text_format(text, QUANTITY_TEXT_SIZE, "%" PRIu64 "%s", ms / time_units[i].ms,
		    ms ? time_units[i].name : "s");
	return text;
}
