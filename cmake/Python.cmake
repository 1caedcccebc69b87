# TESSERA_PYTHON runs the tests that are written in Python. It is the variable of that name, else
# the checkout's .venv, else the system's own Python, which sees the distribution's h5py and NumPy.
if(DEFINED ENV{TESSERA_PYTHON})
  set(TESSERA_PYTHON $ENV{TESSERA_PYTHON} CACHE FILEPATH "The Python that runs the tests")
endif()
find_program(TESSERA_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin /usr/bin REQUIRED
  DOC "The Python that runs the tests")
