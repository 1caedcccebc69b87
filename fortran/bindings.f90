! The C library's structs and functions, as include/tessera/ declares them. A struct that begins
! with its size may leave out its last fields, so these stay right as the library's grow.
module tessera_bindings
  use, intrinsic :: iso_c_binding
  implicit none

  integer, parameter :: max_dims = 8
  integer(c_int), parameter :: dtype_i32 = 6, dtype_i64 = 8, dtype_f32 = 12, dtype_f64 = 13

  type, bind(c) :: c_shape
    integer(c_int) :: ndim = 0
    integer(c_int64_t) :: dims(max_dims) = 0
  end type

  type, bind(c) :: c_init_options
    integer(c_size_t) :: size = 0
    type(c_ptr) :: device = c_null_ptr
  end type

  type, bind(c) :: c_block
    integer(c_size_t) :: size = 0
    integer(c_int) :: dtype = 0
    type(c_shape) :: global_shape, shape
    integer(c_int64_t) :: origin(max_dims) = 0
    type(c_ptr) :: data = c_null_ptr, strides = c_null_ptr
    integer(c_int64_t) :: on_device = 0
  end type

  type, bind(c) :: c_block_cyclic
    integer(c_size_t) :: size = 0
    integer(c_int) :: dtype = 0
    type(c_ptr) :: data = c_null_ptr, descriptor = c_null_ptr
    integer(c_int64_t) :: grid_rows = 0, grid_columns = 0, row = 0, column = 0
    integer(c_int64_t) :: on_device = 0, transposed = 0
  end type

  type, bind(c) :: c_rows
    integer(c_size_t) :: size = 0
    integer(c_int) :: dtype = 0
    type(c_shape) :: row_shape
    type(c_ptr) :: count = c_null_ptr, data = c_null_ptr
    integer(c_int64_t) :: capacity = 0
    type(c_ptr) :: strides = c_null_ptr
    integer(c_int64_t) :: on_device = 0
    type(c_funptr) :: reserve = c_null_funptr
    type(c_funptr) :: reserve_argument = c_null_funptr ! the caller's own function
  end type

  type, bind(c) :: c_attribute
    integer(c_size_t) :: size = 0
    type(c_ptr) :: owner = c_null_ptr, name = c_null_ptr, text = c_null_ptr
    integer(c_int) :: dtype = 0
    type(c_ptr) :: values = c_null_ptr
    type(c_shape) :: shape
  end type

  type, bind(c) :: c_save_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: step = 0
  end type

  type, bind(c) :: c_restore_options
    integer(c_size_t) :: size = 0
    type(c_ptr) :: step = c_null_ptr
    integer(c_int64_t) :: exact = 0, allow_missing = 0, cast = 0
  end type

  type, bind(c) :: c_transfer_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: exact = 0, cast = 0
  end type

  type, bind(c) :: c_ghost_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: before(max_dims) = 0, after(max_dims) = 0, periodic(max_dims) = 0
    integer(c_int64_t) :: corners = 0
  end type

  type, bind(c) :: c_manager_options
    integer(c_size_t) :: size = 0
    integer(c_int64_t) :: every_steps = 0
    real(c_double) :: every_seconds = 0
    integer(c_int64_t) :: keep_last = 0, keep_every = 0, background = 0
    type(c_ptr) :: save = c_null_ptr
    type(c_funptr) :: accept = c_null_funptr
    type(c_ptr) :: accept_argument = c_null_ptr
    type(c_funptr) :: restore = c_null_funptr
    type(c_ptr) :: restore_argument = c_null_ptr
    integer(c_int64_t) :: keep_best = 0
    type(c_ptr) :: metric = c_null_ptr
    integer(c_int64_t) :: metric_id = 0, read_only = 0
    type(c_ptr) :: local_folder = c_null_ptr
    integer(c_int64_t) :: local_every = 0, local_copies = 0
    real(c_double) :: seconds_between_failures = 0
  end type

  type, bind(c) :: c_preemption_options
    integer(c_size_t) :: size = 0
    real(c_double) :: time_limit = 0, margin = 0
  end type

  interface
    integer(c_size_t) function c_strlen(text) bind(c, name='strlen')
      import
      type(c_ptr), value :: text
    end function
    type(c_ptr) function c_last_error() bind(c, name='tess_last_error')
      import
    end function
    integer(c_int) function c_status_of(handle) bind(c, name='tess_status_of')
      import
      type(c_ptr), value :: handle
    end function
    integer(c_int) function c_fortran_fail(status, message) bind(c, name='tess_fortran_fail')
      import
      integer(c_int), value :: status
      character(kind=c_char), intent(in) :: message(*)
    end function
    integer(c_int64_t) function c_dtype_size(dtype) bind(c, name='tess_dtype_size')
      import
      integer(c_int), value :: dtype
    end function
    type(c_ptr) function c_fortran_init_mpi(comm, options) bind(c, name='tess_fortran_init_mpi')
      import
      integer(c_int), value :: comm
      type(c_init_options), intent(in) :: options
    end function
    integer(c_int) function c_finalize(ctx) bind(c, name='tess_finalize')
      import
      type(c_ptr), value :: ctx
    end function
    integer(c_int) function c_agree(ctx, mine) bind(c, name='tess_agree')
      import
      type(c_ptr), value :: ctx
      integer(c_int), value :: mine
    end function
    subroutine c_release(handle) bind(c, name='tess_release')
      import
      type(c_ptr), value :: handle
    end subroutine
    type(c_ptr) function c_state_create(ctx) bind(c, name='tess_state_create')
      import
      type(c_ptr), value :: ctx
    end function
    integer(c_int) function c_state_add_integer(state, name, variable) &
        bind(c, name='tess_state_add_integer')
      import
      type(c_ptr), value :: state, variable
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_state_add_real(state, name, variable) &
        bind(c, name='tess_state_add_real')
      import
      type(c_ptr), value :: state, variable
      character(kind=c_char), intent(in) :: name(*)
    end function
    integer(c_int) function c_state_add_block(state, name, block) &
        bind(c, name='tess_state_add_block')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: name(*)
      type(c_block), intent(in) :: block
    end function
    integer(c_int) function c_state_add_block_cyclic(state, name, matrix) &
        bind(c, name='tess_state_add_block_cyclic')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: name(*)
      type(c_block_cyclic), intent(in) :: matrix
    end function
    integer(c_int) function c_state_add_rows(state, name, rows) bind(c, name='tess_state_add_rows')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: name(*)
      type(c_rows), intent(in) :: rows
    end function
    integer(c_int) function c_send_rows(state, count, destinations) bind(c, name='tess_send_rows')
      import
      type(c_ptr), value :: state, count
      integer(c_int), intent(in) :: destinations(*)
    end function
    integer(c_int) function c_state_set_attribute(state, attribute) &
        bind(c, name='tess_state_set_attribute')
      import
      type(c_ptr), value :: state
      type(c_attribute), intent(in) :: attribute
    end function
    integer(c_int) function c_state_set_axes(state, array, axes) bind(c, name='tess_state_set_axes')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: array(*), axes(*)
    end function
    integer(c_int) function c_save(state, path, options) bind(c, name='tess_save')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: path(*)
      type(c_save_options), intent(in) :: options
    end function
    integer(c_int) function c_restore(state, path, options) bind(c, name='tess_restore')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: path(*)
      type(c_restore_options), intent(inout) :: options
    end function
    type(c_ptr) function c_transfer_create(source, target, options) &
        bind(c, name='tess_transfer_create')
      import
      type(c_ptr), value :: source, target
      type(c_transfer_options), intent(in) :: options
    end function
    type(c_ptr) function c_transfer_create_halo(fields, options) &
        bind(c, name='tess_transfer_create_halo')
      import
      type(c_ptr), value :: fields
      type(c_ghost_options), intent(in) :: options
    end function
    integer(c_int) function c_transfer_run(transfer) bind(c, name='tess_transfer_run')
      import
      type(c_ptr), value :: transfer
    end function
    integer(c_int) function c_transfer_begin(transfer) bind(c, name='tess_transfer_begin')
      import
      type(c_ptr), value :: transfer
    end function
    integer(c_int) function c_transfer_end(transfer) bind(c, name='tess_transfer_end')
      import
      type(c_ptr), value :: transfer
    end function
    type(c_ptr) function c_manager_open(state, folder, step, options) &
        bind(c, name='tess_manager_open')
      import
      type(c_ptr), value :: state
      character(kind=c_char), intent(in) :: folder(*)
      integer(c_int64_t), intent(inout) :: step
      type(c_manager_options), intent(in) :: options
    end function
    integer(c_int) function c_manager_poll(manager, step, due) bind(c, name='tess_manager_poll')
      import
      type(c_ptr), value :: manager
      integer(c_int64_t), value :: step
      logical(c_bool), intent(inout) :: due
    end function
    integer(c_int) function c_manager_save(manager, step) bind(c, name='tess_manager_save')
      import
      type(c_ptr), value :: manager
      integer(c_int64_t), value :: step
    end function
    integer(c_int) function c_manager_wait(manager) bind(c, name='tess_manager_wait')
      import
      type(c_ptr), value :: manager
    end function
    integer(c_int) function c_manager_set_state(manager, state) &
        bind(c, name='tess_manager_set_state')
      import
      type(c_ptr), value :: manager, state
    end function
    logical(c_bool) function c_manager_local_is_due(manager, step) &
        bind(c, name='tess_manager_local_is_due')
      import
      type(c_ptr), value :: manager
      integer(c_int64_t), value :: step
    end function
    integer(c_int) function c_manager_save_local(manager, state, step) &
        bind(c, name='tess_manager_save_local')
      import
      type(c_ptr), value :: manager, state
      integer(c_int64_t), value :: step
    end function
    integer(c_int) function c_manager_finish(manager) bind(c, name='tess_manager_finish')
      import
      type(c_ptr), value :: manager
    end function
    subroutine c_catch_stop_signals() bind(c, name='tess_catch_stop_signals')
    end subroutine
    type(c_ptr) function c_preemption_create(ctx, options) bind(c, name='tess_preemption_create')
      import
      type(c_ptr), value :: ctx
      type(c_preemption_options), intent(in) :: options
    end function
    integer(c_int) function c_preemption_poll(preemption, reason) &
        bind(c, name='tess_preemption_poll')
      import
      type(c_ptr), value :: preemption
      type(c_ptr), intent(inout) :: reason
    end function
  end interface

contains

  ! A C string, without the blanks that pad a Fortran variable.
  pure function to_c(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1, c_char) :: to_c

    to_c = trim(text) // c_null_char
  end function

  ! A null pointer gives an empty string.
  function from_c(address) result(text)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)

    text = ''
    if (.not. c_associated(address)) return
    call c_f_pointer(address, letters, [c_strlen(address)])
    text = transfer(letters, repeat(' ', size(letters)))
  end function

  pure integer(c_int64_t) function switch(is_on)
    logical, intent(in), optional :: is_on

    switch = 0
    if (present(is_on)) switch = merge(1, 0, is_on)
  end function

  ! A list that is too long keeps its length, so that the library can refuse it.
  pure type(c_shape) function shape_of(extents)
    integer(c_int64_t), intent(in) :: extents(:)
    integer :: kept

    kept = min(size(extents), max_dims)
    shape_of = c_shape(size(extents))
    shape_of%dims(:kept) = extents(:kept)
  end function

end module
