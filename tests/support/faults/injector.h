/* Fails the product's Nth allocation, registration or post, by the linker's --wrap. */
#pragma once

#include <stdbool.h>

/* Calls count from 1. With @from_then_on every later one fails too. */
void injector_arm(unsigned int number, bool from_then_on);

/* Returns the name of the first call that was failed, or NULL if there were too few calls. */
const char *injector_disarm(void);

/* A kind of object that has been made more often than it was destroyed, or NULL. */
const char *injector_find_leak(void);
