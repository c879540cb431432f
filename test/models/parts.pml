// Part claiming: an initiator, its helper and the owner's progress share two copies in a row, on
// one shared job. The owner may decline, fail a part, stop polling, or die one thread at a time.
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

byte offer, shared_job, cursor[CHANNELS];  // SharedCopyJob
bool has_failed;
byte helper_offer;

bool liveness = true, progress_lives = true, socket_open = true;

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

// ChunkCopier::operator()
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

#if defined(TRUST_LIVENESS_LOCK)
#define owner_may_write liveness
#elif defined(IGNORE_DEATH)
#define owner_may_write true
#else
#define owner_may_write socket_open
#endif

active proctype initiator()
{
    byte job, step, part, seen;
    do
    // RmaSender::copy_batch
    :: atomic { job < JOBS && liveness -> job++; open_job = job }
       // SharedCopy::copy: SplitJob::rewind, then SharedCopy::offer
       cursor[0] = 0;
       cursor[1] = 0;
       shared_job = job;
       has_failed = false;
       offer = OFFERED;
       // Helpers::run
       helper_offer = OFFERED;
       work(0);
       atomic { helper_offer != TAKEN -> helper_offer = EMPTY }
       // SharedCopy::try_to_end, which RmaSender::issue repeats
       do
       :: seen = offer;
          if
#ifdef WITHDRAW_BY_STORE
          :: seen == OFFERED -> atomic { offer = EMPTY; seen = EMPTY }
#else
          :: seen == OFFERED ->
             atomic { offer = (offer == OFFERED -> EMPTY : offer); seen = offer }
#endif
          :: else
          fi;
          if
          :: seen != EMPTY && owner_may_write -> offer != TAKEN || !owner_may_write
          :: else -> break
          fi
       od;
       // RmaSender::end_batch
       if
       :: seen == EMPTY && !has_failed -> check(all_copied, copied == ALL)
       :: else  // RmaSender::end_batch copies alone, or fails.
       fi;
       atomic { open_job = 0; copied = 0; seen = 0 }
    :: job == JOBS || !liveness -> break
    od;
    is_finished = true
}

// Helpers::serve
active proctype helper()
{
    byte job, step, part;
    do
    :: atomic { helper_offer == OFFERED -> helper_offer = TAKEN; job = open_job }
       work(1);
       atomic { helper_offer = EMPTY; job = 0 }
    od
}

// CopyAssist::assist
active proctype owner_progress() provided (progress_lives)
{
    byte job, step, part, leaves;
    bool failed;
    do
    :: atomic { offer == OFFERED -> offer = TAKEN }
       // CopyAssist::copy_parts
       if
       :: skip  // It cannot reach the initiator, or the window has ended.
       :: job = shared_job;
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
#ifdef END_BEFORE_FAILURE
       offer = (failed -> EMPTY : leaves);
       if :: failed -> has_failed = true :: else fi;
#else
       if :: failed -> has_failed = true :: else fi;
       offer = (failed -> EMPTY : leaves);
#endif
       atomic { job = 0; step = 0; part = 0; leaves = EMPTY; failed = false }
    :: break
    od
}

// The service thread holds the liveness. The socket closes after the last thread has gone.
active proctype fate()
{
    if
    :: skip
    :: if
       :: liveness = false; progress_lives = false
       :: progress_lives = false; liveness = false
       fi;
       socket_open = false
    fi;
    timeout -> check(finishes, is_finished)
}
