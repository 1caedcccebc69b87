! The module as a program uses it, on 3 ranks. It leaves files in its folder for module_test.py.
module cases
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env
  use mpi_f08
  use tessera
  implicit none

  type(tess_context) :: ctx
  integer :: rank

  ! Particles whose rows are counted along the first dimension, so that growing changes a stride.
  type(tess_state) :: cloud
  integer(int64), target :: count = 0
  real(real32), allocatable, target :: places(:, :)

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what

    if (holds) return
    write (error_unit, '(*(g0))') 'rank ', rank, ': ', what, ': ', tess_last_error()
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine

  subroutine ok(status)
    integer, intent(in) :: status

    call expect(status == TESS_OK, 'a call failed')
  end subroutine

  subroutine fails(status, expected, words)
    integer, intent(in) :: status, expected
    character(*), intent(in) :: words

    call expect(status == expected, 'another status than expected with ' // words)
    call expect(index(tess_last_error(), words) > 0, 'no "' // words // '" in the message')
  end subroutine

  ! Rank r has the columns 2r + 1 and 2r + 2 of arrays of 3 by 6, whose (i, j) is 10i + j.
  subroutine save_every_type()
    type :: cell
      integer(int32) :: before, number
      real(real64) :: value
    end type
    type(cell), target :: cells(3, 2)
    logical(c_bool), target :: odd(3, 2)
    integer(int8), target :: i8(3, 2)
    integer(int16), target :: i16(3, 2)
    integer(int64), target :: i64(3, 2), answer
    real(real32), target :: backwards(3, 2), scalar
    complex(real32), target :: c64(3, 2)
    complex(real64), target :: c128(3, 2)
    integer(int64) :: step
    character(20) :: padded
    type(tess_state) :: state
    integer :: i, j, numbers(3, 2)

    numbers = reshape([((10 * i + 2 * rank + j, i=1, 3), j=1, 2)], [3, 2])
    state = tess_state_create(ctx)
    call add('bool', tess_memory_of(odd))
    call add('i8', tess_memory_of(i8))
    call add('i16', tess_memory_of(i16))
    call add('i32', tess_memory_of(cells%number))
    call add('f32', tess_memory_of(backwards(3:1:-1, :)))
    call add('f64', tess_memory_of(cells%value))
    call add('c64', tess_memory_of(c64))
    call add('c128', tess_memory_of(c128))
    call ok(tess_state_add_block(state, 'i64', tess_memory_of(i64), [3_int64, 6_int64], &
      [1_int64, 2_int64 * rank + 1]))
    call ok(tess_state_add_block(state, 'scalar', tess_memory_of(scalar), &
      shape(scalar), shape(scalar)))
    padded = 'answer'
    call ok(tess_state_add_integer(state, padded, answer))
    call ok(tess_state_set_axes(state, 'f64', 'row, column  '))
    call ok(tess_state_set_attribute(state, '', 'title', padded))
    call ok(tess_state_set_attribute(state, 'f64', 'i32', 7))
    call ok(tess_state_set_attribute(state, 'f64', 'i64', [1_int64, 2_int64**40]))
    call ok(tess_state_set_attribute(state, 'f64', 'f32', 0.5))
    call ok(tess_state_set_attribute(state, 'f64', 'f64', reshape([(1d0 * i, i=1, 6)], [3, 2])))

    ! The values are set only now, so a copy would have none of them.
    odd = logical(mod(numbers, 2) == 1, c_bool)
    i8 = int(numbers, int8)
    i16 = int(numbers, int16)
    i64 = numbers
    cells%before = -1
    cells%number = numbers
    cells%value = numbers
    backwards = real(numbers(3:1:-1, :))
    c64 = cmplx(numbers, -numbers, real32)
    c128 = c64
    scalar = 2.5
    answer = 42
    call ok(tess_save(state, 'types.h5', step=7_int64))
    cells = cell(-2, 0, 0)
    answer = 0
    step = 0
    call ok(tess_restore(state, 'types.h5', step, exact=.true.))
    call expect(all(cells%number == numbers .and. nint(cells%value) == numbers), 'components')
    call expect(all(cells%before == -2) .and. answer == 42 .and. step == 7, 'values')
    call tess_release(state)

    state = tess_state_create(ctx)
    call add('i8', tess_memory_of(i64))
    i64 = 0
    call fails(tess_restore(state, 'absent.h5'), TESS_ERROR_NOT_FOUND, 'absent.h5')
    call fails(tess_restore(state, 'types.h5'), TESS_ERROR_MISMATCH, 'i8 [6, 3] in the file')
    call fails(tess_restore(state, 'types.h5', cast=.true., exact=.true.), TESS_ERROR_MISMATCH, &
      'not in the state')
    call ok(tess_state_add_integer(state, 'absent', answer))
    call ok(tess_restore(state, 'types.h5', cast=.true., allow_missing=.true.))
    call expect(all(i64 == numbers), 'a cast')

  contains

    subroutine add(name, memory)
      character(*), intent(in) :: name
      type(tess_memory), intent(in) :: memory

      call ok(tess_state_add_block(state, name, memory, [3, 6], [1, 2 * rank + 1]))
    end subroutine

  end subroutine

  ! Each rank has one column of 4 by 3, and the ghost cells differ by dimension and by side.
  subroutine exchange_halos()
    integer, target :: u(-1:5, 0:1), rows(2, 3)
    integer :: i, j, expected(-1:5, 0:1)
    type(tess_state) :: fields, target
    type(tess_transfer) :: halo, transfer

    fields = tess_state_create(ctx)
    call ok(tess_state_add_block(fields, 'u', tess_memory_of(u(1:4, 1:1)), [4, 3], [1, rank + 1]))
    halo = tess_transfer_create_halo(fields, [2, 1], [1, 0], [.true., .false.], corners=.true.)
    u = -1
    u(1:4, 1) = [(10 * i + rank + 1, i=1, 4)]
    call ok(tess_transfer_begin(halo))
    call ok(tess_transfer_end(halo))
    expected = reshape([((10 * (modulo(i - 1, 4) + 1) + rank + j, i=-1, 5), j=0, 1)], [7, 2])
    if (rank == 0) expected(:, 0) = -1
    call expect(all(u == expected), 'ghost cells')
    halo = tess_transfer_create_halo(fields, [1], [1])
    call fails(tess_status_of(halo), TESS_ERROR_ARGUMENT, 'a value for each dimension')

    ! From columns to pairs of rows, of which the last rank has none.
    target = tess_state_create(ctx)
    if (rank < 2) then
      call ok(tess_state_add_block(target, 'u', tess_memory_of(rows), [4, 3], [2 * rank + 1, 1]))
    end if
    transfer = tess_transfer_create(fields, target, exact=.true.)
    rows = 0
    call ok(tess_transfer_run(transfer))
    if (rank == 2) return
    call expect(all(rows == reshape([((10 * (2 * rank + i) + j, i=1, 2), j=1, 3)], [2, 3])), 'rows')
  end subroutine

  ! A matrix of 2 by 6, whose columns are dealt out one at a time, goes whole to every rank.
  subroutine gather_block_cyclic()
    real(real64), target :: local(3, 2), flat(5), whole(2, 6)
    integer :: i, j, descriptor(9)
    type(tess_state) :: source, target

    source = tess_state_create(ctx)
    target = tess_state_create(ctx)
    descriptor = [1, 0, 2, 6, 1, 1, 0, 0, merge(2, 3, rank == 1)]
    call fails(tess_state_add_block_cyclic(source, 'a', tess_memory_of(local), descriptor, &
      1, 3, 0, rank), TESS_ERROR_ARGUMENT, 'leading dimension')
    descriptor(9) = 3
    call fails(tess_state_add_block_cyclic(source, 'a', tess_memory_of(local(:, :merge(1, 2, &
      rank == 2))), descriptor, 1, 3, 0, rank), TESS_ERROR_ARGUMENT, 'too small')
    call fails(tess_state_add_block_cyclic(source, 'a', tess_memory_of(flat(:4)), descriptor, &
      1, 3, 0, rank), TESS_ERROR_ARGUMENT, 'too small')
    call ok(tess_state_add_block_cyclic(source, 'flat', tess_memory_of(flat), descriptor, &
      1, 3, 0, rank))
    call ok(tess_state_add_block_cyclic(source, 'a', tess_memory_of(local), descriptor, &
      1, 3, 0, rank))
    call ok(tess_state_add_block(target, 'a', tess_memory_of(whole), [2, 6], [1, 1]))
    local = reshape([((10 * i + 3 * j + rank + 1, i=1, 3), j=0, 1)], [3, 2])
    whole = 0
    call ok(tess_transfer_run(tess_transfer_create(source, target)))
    call expect(all(nint(whole) == reshape([((10 * i + j, i=1, 2), j=1, 6)], [2, 6])), 'a matrix')
  end subroutine

  recursive integer function grow(needed) result(status)
    integer(int64), intent(in) :: needed
    real(real32), allocatable :: larger(:, :)

    allocate (larger(needed, 2))
    if (count > 0) larger(:count, :) = places(:count, :)
    call move_alloc(larger, places)
    status = tess_state_add_rows(cloud, 'places', tess_memory_of(places), count, grow, dim=1)
  end function

  subroutine resume_particles()
    type(tess_manager) :: manager
    type(tess_preemption) :: preemption
    integer, parameter :: saved(6) = [2, 4, 6, 5, 1, 3]
    character(:), allocatable :: reason
    integer(int64) :: step
    logical :: due
    integer :: i

    cloud = tess_state_create(ctx)
    call ok(grow(2_int64))
    count = 2
    places = reshape([(real(2 * rank + i), i=1, 2), (-real(2 * rank + i), i=1, 2)], [2, 2])
    call fails(tess_send_rows(cloud, count, [(0, i=1, merge(1, 2, rank == 2))]), &
      TESS_ERROR_ARGUMENT, 'fewer destinations')
    call ok(tess_send_rows(cloud, count, [2, 1]))
    call expect(count == merge(0, 3, rank == 0), 'the count after a send')
    if (rank > 0) call expect(all(nint(places(:3, 2)) == -saved(3 * rank - 2:3 * rank)), 'a send')

    manager = tess_manager_open(cloud, 'run', step, every_steps=2, keep_last=1, keep_every=4, &
      background=.true., local_folder='local', local_every=7, local_copies=-1)
    call ok(tess_status_of(manager))
    do step = 1, 7
      call ok(tess_manager_poll(manager, step, due))
      if (due) call ok(tess_manager_save(manager, step))
      due = tess_manager_local_is_due(manager, step)
      if (due) call ok(tess_manager_save_local(manager, cloud, step))
    end do
    call ok(tess_manager_wait(manager))
    call fails(tess_manager_finish(manager), TESS_ERROR_ARGUMENT, 'step 7')
    call tess_release(manager)

    count = 0
    call ok(grow(0_int64))
    manager = tess_manager_open(cloud, 'run', step, read_only=.true., local_folder='local')
    call expect(step == 7 .and. count == 2, 'a resume')
    call expect(all(nint(places(:, 1)) == saved(2 * rank + 1:2 * rank + 2)), 'restored rows')
    call fails(tess_manager_save(manager, 8_int64), TESS_ERROR_ARGUMENT, 'read-only')
    manager = tess_manager_open(cloud, 'run', step, seconds_between_failures=-2d0)
    call fails(tess_status_of(manager), TESS_ERROR_ARGUMENT, 'seconds_between_failures (-2)')
    manager = tess_manager_open(cloud, 'run', step, every_seconds=-3d0)
    call fails(tess_status_of(manager), TESS_ERROR_ARGUMENT, 'every_seconds (-3)')
    deallocate (places)

    call tess_catch_stop_signals()
    call ok(tess_preemption_poll(tess_preemption_create(ctx, time_limit=1d6), reason))
    call expect(reason == '', 'no reason to stop')
    preemption = tess_preemption_create(ctx, time_limit=1d6, margin=2d6)
    call ok(tess_preemption_poll(preemption, reason))
    call expect(len(reason) > 0, 'a reason to stop')
  end subroutine

  subroutine swap_buffers()
    real(real64), target :: buffers(2)
    type(tess_state) :: states(2)
    type(tess_manager) :: manager
    integer(int64) :: step
    integer :: i

    buffers = [10, 20]
    do i = 1, 2
      states(i) = tess_state_create(ctx)
      call ok(tess_state_add_block(states(i), 'u', tess_memory_of(buffers(i:i)), [3], [rank + 1]))
    end do
    manager = tess_manager_open(states(1), 'swapped', step)
    call ok(tess_manager_set_state(manager, states(2)))
    call ok(tess_manager_save(manager, 1_int64))
    call tess_release(manager)
    do i = 1, 2
      call tess_release(states(i))
    end do
  end subroutine

  subroutine refuse_mistakes()
    type :: mixed
      complex(real32) :: wave
      integer(int32) :: number
    end type
    type(mixed), target :: mixtures(2)
    real, target :: u(2, 2), deep(1, 1, 1, 1, 1, 1, 1, 1, 1)
    type(tess_state) :: state
    type(tess_transfer) :: never_made

    state = tess_state_create(ctx)
    call fails(tess_state_add_block(state, 'u', tess_memory_of(u), [4], [1, 1]), &
      TESS_ERROR_ARGUMENT, 'each of its dimensions')
    call fails(tess_state_add_block(state, 'u', tess_memory_of(u), [2, 2], [0, 0]), &
      TESS_ERROR_ARGUMENT, 'outside the global shape')
    call fails(tess_state_add_block(state, 'u', tess_memory_of(deep), shape(deep), shape(deep)), &
      TESS_ERROR_ARGUMENT, 'more than 8')
    call fails(tess_state_add_block(state, 'u', tess_memory_of(mixtures%wave), [2], [1]), &
      TESS_ERROR_ARGUMENT, 'no multiple')
    call fails(tess_state_add_rows(state, 'u', tess_memory_of(u), count, dim=3), &
      TESS_ERROR_ARGUMENT, 'lacks the dimension')
    call fails(tess_state_add_block(state, 'u', tess_memory_of(u), [2, 2], [1, 1], &
      on_device=.true.), TESS_ERROR_ARGUMENT, 'on a GPU')
    call fails(tess_state_add_rows(state, 'u', tess_memory_of(u), count, on_device=.true.), &
      TESS_ERROR_ARGUMENT, 'on a GPU')
    call fails(tess_transfer_run(never_made), TESS_ERROR_ARGUMENT, 'NULL')
    call ok(tess_state_add_block(state, 'u', tess_memory_of(u), [2, 4], [1, rank + 1]))
    call fails(tess_save(state, 'overlap.h5'), TESS_ERROR_ARGUMENT, 'overlap')
    call fails(tess_agree(ctx, tess_fail(TESS_ERROR_TIMEOUT, '100%s')), TESS_ERROR_TIMEOUT, '100%s')
  end subroutine

end module

program module_test
  use cases
  implicit none

  type(MPI_Comm) :: reversed

  ctx = tess_init_mpi(0)
  if (tess_status_of(ctx) /= TESS_ERROR_ARGUMENT) error stop 'a context without MPI'
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed)
  call MPI_Comm_rank(reversed, rank)
  call fails(tess_status_of(tess_init_mpi(reversed%MPI_VAL, 'abacus')), &
    TESS_ERROR_ARGUMENT, 'abacus')
  ctx = tess_init_mpi(reversed%MPI_VAL, device='cpu')
  call ok(tess_status_of(ctx))
  call save_every_type()
  call exchange_halos()
  call gather_block_cyclic()
  call resume_particles()
  call swap_buffers()
  call refuse_mistakes()
  call ok(tess_finalize(ctx))
  call MPI_Comm_free(reversed)
  call MPI_Finalize()
end program
