// Part claiming: an initiator, its helper and the owner's progress share two copies in a row, on
// one board. The owner may decline, fail a part, stop polling, or die one thread at a time.
#include "property.pml"

mtype = {
    all_copied,     // A copy that succeeds has had every part copied.
    no_late_write,  // No part is copied outside its operation.
    finishes        // The initiator ends both copies.
}

#define JOBS 2
#define PARTS 3
#define CHANNELS 2

#define EMPTY 0
#define OFFERED 1
#define TAKEN 2

byte seat, board_job, cursor[CHANNELS];  // Board
bool spoiled;
byte helper_seat;

bool lifeline = true, progress_lives = true, socket_open = true;

byte open_job;  // Numbered from 1; 0 between operations.
byte copied;    // One bit for each part.
bool is_finished;
#define ALL ((1 << PARTS) - 1)

// SplitJob::work and drain, up to the next part, which is PARTS if none is left.
inline claim(worker)
{
    do
    :: atomic {
           step < CHANNELS ->
           part = cursor[(worker + step) % CHANNELS] * CHANNELS + (worker + step) % CHANNELS;
           if
           :: part < PARTS -> cursor[(worker + step) % CHANNELS]++
           :: else -> part = PARTS; step++
           fi
       }
       if :: part < PARTS -> break :: else fi
    :: step == CHANNELS -> break
    od
}

// Carrier::operator()
inline copy_part(job)
{
    atomic { check(no_late_write, job == open_job); copied = copied | (1 << part); part = 0 }
}

inline work(worker)
{
    do
    :: claim(worker);
       if
       :: part < PARTS -> copy_part(job)
       :: else -> atomic { part = 0; step = 0 } break
       fi
    od
}

#if defined(TRUST_LIFELINE)
#define owner_may_write lifeline
#elif defined(IGNORE_DEATH)
#define owner_may_write true
#else
#define owner_may_write socket_open
#endif

active proctype initiator()
{
    byte job, step, part, seen;
    do
    // Mover::carry
    :: atomic { job < JOBS && lifeline -> job++; open_job = job }
       // Team::copy: SplitJob::rewind, then Team::post
       cursor[0] = 0;
       cursor[1] = 0;
       board_job = job;
       spoiled = false;
       seat = OFFERED;
       // Helpers::run
       helper_seat = OFFERED;
       work(0);
       atomic { helper_seat != TAKEN -> helper_seat = EMPTY }
       // Team::try_to_dismiss, which CopyGroup::try_to_finish repeats
       do
       :: seen = seat;
          if
#ifdef WITHDRAW_BY_STORE
          :: seen == OFFERED -> atomic { seat = EMPTY; seen = EMPTY }
#else
          :: seen == OFFERED ->
             atomic { seat = (seat == OFFERED -> EMPTY : seat); seen = seat }
#endif
          :: else
          fi;
          if
          :: seen != EMPTY && owner_may_write -> seat != TAKEN || !owner_may_write
          :: else -> break
          fi
       od;
       // CopyGroup::finish
       if
       :: seen == EMPTY && !spoiled -> check(all_copied, copied == ALL)
       :: else  // CopyGroup::redo_one_by_one copies alone, or fails.
       fi;
       atomic { open_job = 0; copied = 0; seen = 0 }
    :: job == JOBS || !lifeline -> break
    od;
    is_finished = true
}

// Helpers::serve
active proctype helper()
{
    byte job, step, part;
    do
    :: atomic { helper_seat == OFFERED -> helper_seat = TAKEN; job = open_job }
       work(1);
       atomic { helper_seat = EMPTY; job = 0 }
    od
}

// Volunteer::lend_a_hand
active proctype owner_progress() provided (progress_lives)
{
    byte job, step, part, leaves;
    bool failed;
    do
    :: atomic { seat == OFFERED -> seat = TAKEN }
       // Volunteer::take_parts
       if
       :: skip  // It cannot reach the initiator, or the window has ended.
       :: job = board_job;
          do
          :: claim(1);
             if
             :: part == PARTS -> break
             :: part < PARTS -> copy_part(job)
             :: atomic { part < PARTS -> failed = true; part = 0 }
             fi;
             if :: leaves = OFFERED; break :: skip fi  // Its budget
          od
       fi;
#ifdef LEAVE_BEFORE_SPOIL
       seat = (failed -> EMPTY : leaves);
       if :: failed -> spoiled = true :: else fi;
#else
       if :: failed -> spoiled = true :: else fi;
       seat = (failed -> EMPTY : leaves);
#endif
       atomic { job = 0; step = 0; part = 0; leaves = EMPTY; failed = false }
    :: break
    od
}

// The service thread holds the lifeline. The socket closes after the last thread has gone.
active proctype fate()
{
    if
    :: skip
    :: if
       :: lifeline = false; progress_lives = false
       :: progress_lives = false; lifeline = false
       fi;
       socket_open = false
    fi;
    timeout -> check(finishes, is_finished)
}
