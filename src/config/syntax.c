/*
 * Reading a file in libconfig's syntax without meeting the library's traps. libconfig 1.5 wraps
 * large numbers, reads 0660 as decimal, joins strings that lack a comma, and takes an unclosed
 * comment or string for the end of the file. So the text is rewritten first: each number is put in
 * quotes, for our own parsers, and the rest is refused.
 */
#include "syntax.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "input/lines.h"

#define FILE_BYTES_MAX (4 * MIB)
#define NESTING_MAX 8
#define GROUP_KEYS_MAX 256 /* libconfig's time grows with the square of this */
#define KEY_BYTES_SHOWN 64
#define WORD_CHARACTERS "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_*"

struct rewriter {
	const char *from;
	char *to;
	unsigned int line;
	char *last_token; /* in the output */
	const char *key;  /* the latest on this line */
	unsigned int depth;
	unsigned int keys[NESTING_MAX + 1];
	bool is_list[NESTING_MAX + 1];
	unsigned int opening_line[NESTING_MAX + 1];
};

static void copy(struct rewriter *rewriter, size_t length)
{
	rewriter->to = mempcpy(rewriter->to, rewriter->from, length);
	rewriter->from += length;
}

static bool follows(const struct rewriter *rewriter, const char *tokens)
{
	return rewriter->last_token && strchr(tokens, *rewriter->last_token);
}

static void take_line_end(struct rewriter *rewriter)
{
	rewriter->line++;
	rewriter->key = NULL;
	copy(rewriter, 1);
}

static void take_blank(struct rewriter *rewriter)
{
	rewriter->from += blank_length(rewriter->from);
	*rewriter->to++ = ' ';
}

/* An opening inside a comment shows that the end belongs to a later one. A glob is no opening. */
static bool opens_comment(const char *at, const char *end)
{
	for (; at + 2 < end; at++) {
		if (isspace((unsigned char)at[0]) && at[1] == '/' && at[2] == '*')
			return true;
	}
	return false;
}

static const char *skip_comment(struct rewriter *rewriter)
{
	const char *end = strstr(rewriter->from + 2, "*/");

	if (!end || opens_comment(rewriter->from + 2, end))
		return "this comment is not closed; end it with */";
	while (rewriter->from < end) {
		if (*rewriter->from == '\n')
			take_line_end(rewriter);
		else
			rewriter->from++;
	}
	rewriter->from += 2;
	*rewriter->to++ = ' ';
	return NULL;
}

static const char *take_string(struct rewriter *rewriter)
{
	const char *at = rewriter->from + 1;

	for (; *at != '"'; at++) {
		if (*at == '\n')
			return "a quotation mark is not closed on its line; add one, or take it "
			       "out";
		if (strncasecmp(at, "\\x00", 4) == 0)
			return "the string has a NUL in it; take that out";
		at += at[0] == '\\' && at[1] != '\n';
	}
	copy(rewriter, (size_t)(at + 1 - rewriter->from));
	return NULL;
}

static void take_number(struct rewriter *rewriter)
{
	size_t length = strspn(rewriter->from, WORD_CHARACTERS ".+");
	size_t digits = strspn(rewriter->from, "0123456789");
	bool is_long = digits + strspn(rewriter->from + digits, "L") == length;

	*rewriter->to++ = '"';
	rewriter->to = mempcpy(rewriter->to, rewriter->from, is_long ? digits : length);
	*rewriter->to++ = '"';
	rewriter->from += length;
}

/* A comment counts as a NUL, which may be anything. */
static const char *next_token(const char *text)
{
	while (*text == '\n' || blank_length(text))
		text += MAX(blank_length(text), 1);
	return strchr("#/", *text) ? "" : text;
}

static const char *take_word(struct rewriter *rewriter)
{
	size_t length = strspn(rewriter->from, WORD_CHARACTERS);
	bool is_boolean = (length == 4 && strncasecmp(rewriter->from, "true", length) == 0) ||
			  (length == 5 && strncasecmp(rewriter->from, "false", length) == 0);

	if (!is_boolean && follows(rewriter, "=:[("))
		return "the value is not in quotation marks; write it as \"text\", true or false";
	/* A key is followed by its value. This is the rest of one that has a space in it. */
	if (follows(rewriter, "\"") && rewriter->to[-1] == ' ' &&
	    !strchr("=:", *next_token(rewriter->from + length)))
		return "the value has a space in it, or more follows it; write it as one text in "
		       "quotation marks, such as \"10s\"";
	if (!is_boolean)
		rewriter->key = rewriter->from;
	if (++rewriter->keys[rewriter->depth] > GROUP_KEYS_MAX)
		return "the group has too many keys; check that this is the right file";
	copy(rewriter, length);
	return NULL;
}

static const char *take_punctuation(struct rewriter *rewriter)
{
	char character = *rewriter->from;

	if (strchr("{([", character)) {
		if (rewriter->depth == NESTING_MAX)
			return "the brackets are nested too deeply; check that each is closed";
		rewriter->keys[++rewriter->depth] = 0;
		rewriter->is_list[rewriter->depth] = character != '{';
		rewriter->opening_line[rewriter->depth] = rewriter->line;
	} else if (strchr("})]", character)) {
		if (rewriter->depth == 0)
			return "this bracket closes nothing; take it out";
		rewriter->depth--;
		if (follows(rewriter, ","))
			*rewriter->last_token = ' ';
	} else if (character == '@') {
		return "@include is not supported; put the file in conf.d";
	} else if (!strchr("=:;,", character)) {
		return "there is a stray character; put text in straight double quotation marks";
	}
	copy(rewriter, 1);
	return NULL;
}

static const char *take_token(struct rewriter *rewriter)
{
	unsigned char first = (unsigned char)*rewriter->from;
	bool is_number = isdigit(first) || strchr("+-.", first);
	char *start = rewriter->to;
	const char *problem = NULL;

	if ((is_number || first == '"') && follows(rewriter, "\""))
		return "two values have nothing between them; add a comma, or make them one";
	/* libconfig leaks a string that it did not expect, and a daemon reloads many times. */
	if ((is_number || first == '"') &&
	    !follows(rewriter, rewriter->is_list[rewriter->depth] ? "[(," : "=:"))
		return "a value or a quotation mark is out of place; write key = \"value\";";
	if (is_number)
		take_number(rewriter);
	else if (first == '"')
		problem = take_string(rewriter);
	else
		problem = isalpha(first) ? take_word(rewriter) : take_punctuation(rewriter);
	rewriter->last_token = start;
	return problem;
}

/* The text ends in a line end. Returns what is wrong with it, or NULL. */
static const char *rewrite(struct rewriter *rewriter)
{
	const char *problem = NULL;

	while (*rewriter->from && !problem) {
		if (*rewriter->from == '\n')
			take_line_end(rewriter);
		else if (blank_length(rewriter->from))
			take_blank(rewriter);
		else if (*rewriter->from == '#' || strncmp(rewriter->from, "//", 2) == 0)
			rewriter->from = strchr(rewriter->from, '\n');
		else if (strncmp(rewriter->from, "/*", 2) == 0)
			problem = skip_comment(rewriter);
		else
			problem = take_token(rewriter);
	}
	*rewriter->to = '\0';
	if (problem || rewriter->depth == 0)
		return problem;
	rewriter->line = rewriter->opening_line[rewriter->depth];
	return "a bracket that opens here is not closed; close it";
}

/* libconfig tells only the line, so a key is blamed only if it has that to itself. */
static const char *only_key_on_line(const char *text, unsigned int line)
{
	for (; line > 1 && *text; line--)
		text = strchr(text, '\n') + 1;

	const char *first = text + strcspn(text, "=\n");

	if (*first == '=' && first[1 + strcspn(first + 1, "=\n")] == '=')
		return NULL;
	return text + strspn(text, " \t{(,");
}

/* Quotes only a key, since the rest of the line may be a secret. */
static int syntax_fault(const char *path, unsigned int line, const char *key, const char *problem,
			struct fault *fault)
{
	size_t length = key ? strspn(key, WORD_CHARACTERS) : 0;
	bool is_key = length && strchr("=:", key[length + strspn(key + length, " \t")]);

	return fault_set(fault, FAULT_USAGE, "%s:%u: %.*s%s%s", path, line,
			 is_key ? (int)MIN(length, KEY_BYTES_SHOWN) : 0, is_key ? key : "",
			 is_key ? ": " : "", problem);
}

static int parse(const char *path, const char *text, config_t *tree, struct fault *fault)
{
	config_init(tree);
	if (config_read_string(tree, text))
		return 0;
	unsigned int line = (unsigned int)config_error_line(tree);
	bool is_repeat = strstr(config_error_text(tree), "duplicate");

	config_destroy(tree);
	return syntax_fault(path, line, only_key_on_line(text, line),
			    is_repeat ? "a key is given twice in one group; keep one"
				      : "syntax error; write key = \"value\"; with groups in { } "
					"and lists in ( )",
			    fault);
}

int syntax_read(const char *path, config_t *tree, struct fault *fault)
{
	char *text;
	int error = lines_read(path, FILE_BYTES_MAX, &text, fault);

	if (error)
		return error;
	/* At worst every other byte is a number, and gains two quotation marks. */
	char *rewritten = malloc(2 * strlen(text) + 3);
	struct rewriter rewriter = { .from = text, .to = rewritten, .line = 1 };
	const char *problem = rewritten ? rewrite(&rewriter) : NULL;

	if (!rewritten)
		error = fault_out_of_memory(fault);
	else if (problem)
		error = syntax_fault(path, rewriter.line, rewriter.key, problem, fault);
	else
		error = parse(path, rewritten, tree, fault);
	free(rewritten);
	free(text);
	return error;
}
