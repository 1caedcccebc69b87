! A folder of checkpoints, and preemption. See include/tessera/manager.h.
module tessera_manager
  use, intrinsic :: iso_c_binding
  use tessera_bindings
  use tessera_context
  use tessera_state
  implicit none

  integer, parameter :: TESS_EXIT_PREEMPTED = 75

  type, extends(tess_handle) :: tess_manager
  end type

  type, extends(tess_handle) :: tess_preemption
  end type

contains

  type(tess_manager) function tess_manager_open(state, folder, step, every_steps, every_seconds, &
      keep_last, keep_every, background, read_only, local_folder, local_every, local_copies, &
      seconds_between_failures) result(manager)
    type(tess_state), intent(in) :: state
    character(*), intent(in) :: folder
    integer(c_int64_t), intent(out) :: step
    integer, intent(in), optional :: every_steps, keep_last, keep_every, local_every, local_copies
    real(c_double), intent(in), optional :: every_seconds, seconds_between_failures
    logical, intent(in), optional :: background, read_only
    character(*), intent(in), optional :: local_folder
    character(:, c_char), allocatable, target :: text
    type(c_manager_options) :: options

    options%size = c_sizeof(options)
    if (present(every_steps)) options%every_steps = every_steps
    if (present(every_seconds)) options%every_seconds = every_seconds
    if (present(keep_last)) options%keep_last = keep_last
    if (present(keep_every)) options%keep_every = keep_every
    options%background = switch(background)
    options%read_only = switch(read_only)
    if (present(local_folder)) then
      text = to_c(local_folder)
      options%local_folder = c_loc(text)
    end if
    if (present(local_every)) options%local_every = local_every
    if (present(local_copies)) options%local_copies = local_copies
    if (present(seconds_between_failures)) then
      options%seconds_between_failures = seconds_between_failures
    end if
    step = 0
    manager%address = c_manager_open(state%address, to_c(folder), step, options)
  end function

  integer function tess_manager_poll(manager, step, due) result(status)
    type(tess_manager), intent(in) :: manager
    integer(c_int64_t), intent(in) :: step
    logical, intent(out) :: due
    logical(c_bool) :: c_due

    c_due = .false.
    status = c_manager_poll(manager%address, step, c_due)
    due = c_due
  end function

  integer function tess_manager_save(manager, step) result(status)
    type(tess_manager), intent(in) :: manager
    integer(c_int64_t), intent(in) :: step

    status = c_manager_save(manager%address, step)
  end function

  integer function tess_manager_wait(manager) result(status)
    type(tess_manager), intent(in) :: manager

    status = c_manager_wait(manager%address)
  end function

  integer function tess_manager_set_state(manager, state) result(status)
    type(tess_manager), intent(in) :: manager
    type(tess_state), intent(in) :: state

    status = c_manager_set_state(manager%address, state%address)
  end function

  logical function tess_manager_local_is_due(manager, step) result(due)
    type(tess_manager), intent(in) :: manager
    integer(c_int64_t), intent(in) :: step

    due = c_manager_local_is_due(manager%address, step)
  end function

  integer function tess_manager_save_local(manager, state, step) result(status)
    type(tess_manager), intent(in) :: manager
    type(tess_state), intent(in) :: state
    integer(c_int64_t), intent(in) :: step

    status = c_manager_save_local(manager%address, state%address, step)
  end function

  integer function tess_manager_finish(manager) result(status)
    type(tess_manager), intent(in) :: manager

    status = c_manager_finish(manager%address)
  end function

  subroutine tess_catch_stop_signals()
    call c_catch_stop_signals()
  end subroutine

  type(tess_preemption) function tess_preemption_create(ctx, time_limit, margin) result(preemption)
    type(tess_context), intent(in) :: ctx
    real(c_double), intent(in), optional :: time_limit, margin
    type(c_preemption_options) :: options

    options%size = c_sizeof(options)
    if (present(time_limit)) options%time_limit = time_limit
    if (present(margin)) options%margin = margin
    preemption%address = c_preemption_create(ctx%address, options)
  end function

  ! The reason is empty unless the job should save and stop.
  integer function tess_preemption_poll(preemption, reason) result(status)
    type(tess_preemption), intent(in) :: preemption
    character(:), allocatable, intent(out) :: reason
    type(c_ptr) :: words

    words = c_null_ptr
    status = c_preemption_poll(preemption%address, words)
    reason = from_c(words)
  end function

end module
