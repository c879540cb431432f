// Sleep and wake: one worker, and two senders that send without end and may die at any step.
// The senders are alike, so only the first one's ring is kept. The second one's could only make
// the worker give up arming, or nap; here it may do either at will.
#include "property.pml"

// The worker never sleeps on a live sender's message with nothing under way to wake it.
mtype = { no_lost_wakeup }

// Where the inbox keeps the ring. RingLayout::polled is true for a BUSY one only.
#define PARKED 0
#define MARKED 1
#define BUSY 2
byte place;

bool has_message;
bool buffered;  // A header is in the sender's store buffer,
bool crossed;   // and has been since the ring was marked.

bool pressed;  // Doorbell
byte asleep;
bool alarm;            // It has sounded, or is set to.
bool second_look_due;  // now < Inbox::second_look_

byte nap_seen[2];
bool sending[2], first_lives = true, sleeping;

inline flush() { has_message = has_message || buffered; buffered = false; crossed = false }

#define or_die(...) if :: atomic { __VA_ARGS__ } :: atomic { skip; goto death } fi
#define is_first (_pid == 0)
#define return nap_seen[_pid] = 0; sending[_pid] = false; goto send

active [2] proctype sender()
{
send:
    // Outbox::publish
    or_die(sending[_pid] = true; buffered = buffered || is_first);
    or_die(if :: is_first && place == BUSY -> return :: else fi);
    // Outbox::announce. The press is a locked instruction, and the rings may share a button.
    or_die(if :: is_first -> flush(); pressed = true :: else -> if :: pressed = true :: skip fi fi);
    or_die(if :: asleep == 0 -> return :: else -> nap_seen[_pid] = asleep fi);
#ifdef CLEAR_BEFORE_SOUND
    or_die(if :: asleep == 0 -> return :: else -> asleep = 0 fi);
    or_die(alarm = true; return);
#else
    or_die(alarm = true);
    or_die(asleep = (asleep == nap_seen[_pid] -> 0 : asleep); return);
#endif
death:
    atomic { first_lives = first_lives && !is_first; nap_seen[_pid] = 0; sending[_pid] = false }
}

// Inbox::review
inline review() { place = (place == PARKED && has_message -> BUSY : place) }

// Inbox::answer_doorbell
inline answer_doorbell()
{
    if
    :: atomic { pressed -> pressed = false } review()
    :: !pressed
    fi
}

// Inbox::mark_unpolled
inline mark()
{
    place = MARKED;
    crossed = buffered;
#ifndef NO_SECOND_LOOK
    second_look_due = true
#endif
}

#ifdef PARK_UNSEEN
#define may_park true
#else
#define may_park !has_message
#endif

#define is_waiting (place != PARKED && has_message)

// A number that no sender holds is as good as one that was never used.
#define is_held(nap) (nap_seen[0] == nap || nap_seen[1] == nap)
#define fresh_nap (!is_held(1) -> 1 : (!is_held(2) -> 2 : 3))

active proctype worker()
{
    bool naps;
awake:
    do
    // The steps of Inbox::poll, in any order
    :: answer_doorbell()
    :: atomic { place != PARKED -> has_message = false }  // RingReader::drain
    // Inbox::tick. No store stays in a buffer from one tick to the next.
    :: atomic { place == BUSY -> mark() }
    :: atomic { place == MARKED -> place = BUSY; crossed = false }
    :: atomic { place == MARKED && !crossed && may_park -> place = PARKED }
    :: review()
    // Inbox::arm
    :: answer_doorbell();
       atomic { if :: is_waiting -> goto awake :: else fi }
       atomic { if :: place == BUSY -> mark() :: else fi }
       // No store stays in a buffer for the millisecond until the second look.
       atomic {
           if :: !crossed -> second_look_due = false :: skip fi;
           if :: naps = second_look_due :: naps = true fi
       }
       atomic { alarm = naps; naps = false }  // Alarm::sound_after or silence
#ifdef SAME_NAP_NUMBER
       asleep = 1;
#else
       asleep = fresh_nap;
#endif
       atomic { if :: pressed -> goto awake :: else fi }
       atomic { if :: is_waiting -> goto awake :: else -> sleeping = true fi }
       sleeping = false  // The alarm may wake it, and so may any other descriptor.
    od
}

active proctype world()
{
    do
    :: atomic { buffered -> flush() }
    :: atomic {
           sleeping && !alarm && !sending[0] && !sending[1] && !buffered ->
           check(no_lost_wakeup, !(has_message && first_lives))
       }
    od
}
