/* A temporary folder that all ranks of a suite share. Every call but in_folder is collective. */
#ifndef TESS_TESTS_TEST_FOLDER_H
#define TESS_TESTS_TEST_FOLDER_H

#include "harness/suite.h"

/* Starts an empty folder, and gives its path. It goes at the next call, or at exit. */
const char *new_folder(void);

/* A path in that folder, good for the next few calls. */
const char *in_folder(const char *name);

/* Writes a file in it, and gives the path as in_folder does. */
const char *put_file(const char *name, const void *bytes, size_t count);

/* Its names in byte order, each followed by a space. */
const char *folder_listing(void);

#endif
