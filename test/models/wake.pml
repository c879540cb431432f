// Sleep and wake: one worker, and two senders that send without end and may die at any step.
// The senders are alike, so only the first one's connection is kept. The second one's could only make
// the worker give up arming, or set its alarm; here it may do either at will.
#include "property.pml"

// The worker never sleeps on a live sender's message with nothing under way to wake it.
mtype = { no_lost_wakeup }

// The connection in the Poller: inactive, active and unmarked, or marked as polled.
#define INACTIVE 0
#define UNMARKED 1
#define POLLED 2
byte place;

bool has_message;
bool buffered;  // A header is in the sender's store buffer,
bool crossed;   // and has been since the connection was unmarked.

bool has_rung;  // Doorbell
byte asleep;
bool alarm;            // It has fired, or is set to.
bool wakeup;           // In the worker's socket
bool second_look_due;  // Poller::second_look_

byte sleep_seen[2];
bool sending[2], first_lives = true, sleeping;

inline flush() { has_message = has_message || buffered; buffered = false; crossed = false }

#define or_die(...) if :: atomic { __VA_ARGS__ } :: atomic { skip; goto death } fi
#define is_first (_pid == 0)
#define return sleep_seen[_pid] = 0; sending[_pid] = false; goto send

active [2] proctype sender()
{
send:
    // Connection::announce_message
    or_die(sending[_pid] = true; buffered = buffered || is_first);
    or_die(if :: is_first && place == POLLED -> return :: else fi);
    // Connection::ring_and_wake. Ringing is a locked instruction, and connections may share a bit.
    or_die(if :: is_first -> flush(); has_rung = true :: else -> if :: has_rung = true :: skip fi fi);
    or_die(if :: asleep == 0 -> return :: else -> sleep_seen[_pid] = asleep fi);
#ifdef CLEAR_BEFORE_WAKING
    or_die(if :: asleep == 0 -> return :: else -> asleep = 0 fi);
    or_die(wakeup = true; return);
#else
    or_die(wakeup = true);
    or_die(asleep = (asleep == sleep_seen[_pid] -> 0 : asleep); return);
#endif
death:
    atomic { first_lives = first_lives && !is_first; sleep_seen[_pid] = 0; sending[_pid] = false }
}

// Poller::activate
inline activate() { place = (place == INACTIVE && has_message -> UNMARKED : place) }

// Poller::answer_doorbell
inline answer_doorbell()
{
    if
    :: atomic { has_rung -> has_rung = false } activate()
    :: !has_rung
    fi
}

// Poller::unmark
inline unmark()
{
    place = UNMARKED;
    crossed = buffered;
#ifndef NO_SECOND_LOOK
    second_look_due = true
#endif
}

#ifdef DROP_UNSEEN
#define may_drop true
#else
#define may_drop !has_message
#endif

#define is_waiting (place != INACTIVE && has_message)

// A number that no sender holds is as good as one that was never used.
#define is_held(number) (sleep_seen[0] == number || sleep_seen[1] == number)
#define fresh_number (!is_held(1) -> 1 : (!is_held(2) -> 2 : 3))

active proctype worker()
{
    bool sets_alarm;
awake:
    do
    // The steps of Poller::receive and serve, in any order
    :: answer_doorbell()
    :: atomic { place != INACTIVE -> has_message = false }  // AmReceiver::receive
    // Poller::review and mark. No store stays in a buffer for the grace period.
    :: atomic { place == POLLED -> unmark() }
    :: atomic { place == UNMARKED -> place = POLLED; crossed = false }
    :: atomic { place == UNMARKED && !crossed && may_drop -> place = INACTIVE }
    // Iface::arm
    :: wakeup = false;
       answer_doorbell();
       atomic { if :: is_waiting -> goto awake :: else fi }
       atomic { if :: place == POLLED -> unmark() :: else fi }
       // No store stays in a buffer for the millisecond until the second look.
       atomic {
           if :: !crossed -> second_look_due = false :: skip fi;
           if :: sets_alarm = second_look_due :: sets_alarm = true fi
       }
#ifdef SAME_SLEEP_NUMBER
       asleep = 1;
#else
       asleep = fresh_number;
#endif
       answer_doorbell();
       atomic { if :: is_waiting -> goto awake :: else fi }
       atomic { alarm = sets_alarm; sets_alarm = false; sleeping = true }
       sleeping = false  // The alarm may wake it, and so may any other descriptor.
    od
}

active proctype world()
{
    do
    :: atomic { buffered -> flush() }
    :: atomic {
           sleeping && !alarm && !wakeup && !sending[0] && !sending[1] && !buffered ->
           check(no_lost_wakeup, !(has_message && first_lives))
       }
    od
}
