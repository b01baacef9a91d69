/* What every Criterion program shares. A test has a minute, unless .timeout is set. */
#pragma once

/* For a fake_peer's violation. */
void fail_this_test(const char *reason);
