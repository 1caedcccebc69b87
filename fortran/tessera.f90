! Tessera for MPI programs in Fortran: all that `use tessera` gives. See docs/fortran.md.
module tessera
  use tessera_context, only: TESS_OK, TESS_ERROR_ARGUMENT, TESS_ERROR_UNSUPPORTED, &
    TESS_ERROR_MEMORY, TESS_ERROR_IO, TESS_ERROR_NOT_FOUND, TESS_ERROR_MISMATCH, &
    TESS_ERROR_DAMAGED, TESS_ERROR_DEVICE, TESS_ERROR_COMMUNICATION, TESS_ERROR_TIMEOUT, &
    tess_context, tess_init_mpi, tess_finalize, tess_agree, tess_release, tess_status_of, &
    tess_last_error, tess_fail
  use tessera_memory, only: tess_memory, tess_memory_of
  use tessera_state, only: tess_state, tess_state_create, tess_state_add_integer, &
    tess_state_add_real, tess_state_add_block, tess_state_add_block_cyclic, tess_state_add_rows, &
    tess_save, tess_restore
  use tessera_attributes, only: tess_state_set_attribute, tess_state_set_axes
  use tessera_moves, only: tess_transfer, tess_transfer_create, tess_transfer_create_halo, &
    tess_transfer_run, tess_transfer_begin, tess_transfer_end, tess_send_rows
  use tessera_manager, only: tess_manager, tess_manager_open, tess_manager_poll, &
    tess_manager_save, tess_manager_wait, tess_manager_set_state, tess_manager_local_is_due, &
    tess_manager_save_local, tess_manager_finish, TESS_EXIT_PREEMPTED, tess_catch_stop_signals, &
    tess_preemption, tess_preemption_create, tess_preemption_poll
  implicit none
end module
