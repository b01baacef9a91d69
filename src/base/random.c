/* Unpredictable bytes, from the kernel. */
#include "base/random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

void random_fill(void *bytes, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t count = getrandom((uint8_t *)bytes + done, length - done, 0);

		if (count > 0) {
			done += (size_t)count;
		} else if (errno != EINTR) {
			perror("getrandom");
			abort();
		}
	}
}

uint32_t random_below(uint32_t limit)
{
	uint64_t number;

	random_fill(&number, sizeof(number));
	return (uint32_t)(number % limit);
}
