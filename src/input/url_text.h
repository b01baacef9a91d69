/* Finding the scheme and the secrets in text that may be a URL, valid or not. */
#pragma once

#define SCHEME_END "://"
#define TARGET_PASSWORD "target_password"

/* @text itself if it has no scheme. */
char *url_after_scheme(char *text);

/* The '@' that ends the credentials, and where the secret starts before that @end; or NULL. */
char *url_find_credentials_end(char *text);
char *url_find_secret(char *text, const char *end);
