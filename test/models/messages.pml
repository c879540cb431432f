// The message ring: one sender, one receiver, and no end of messages. Either side may die.
#include "property.pml"

mtype = {
    in_order,             // Each message is delivered whole, once, and in its turn.
    nothing_overwritten,  // The sender writes over no byte that is yet to be delivered.
    nothing_left,         // A ring is dropped, or counts as drained, only with all delivered.
    never_stuck           // While both live, one of them can go on.
}

#define SLOTS 2
#define BULK 4
#define MAX_LONG 2
#define SHORT 0

// Positions wrap with 3 bits.
#define wrap(position) ((position) & 7)
#define left(bulk) (BULK - (bulk) % BULK)
#define bulk_start(bulk) (left(bulk) < MAX_LONG -> wrap(bulk + left(bulk)) : bulk)
#define bulk_at(bulk, offset) bulk_bytes[bulk_start(bulk) % BULK + offset]

// Bytes hold their message's tag. Delivery clears them, so that an overwrite shows.
#define tag(slot) (slot + 1)

typedef Position { byte slot; byte bulk }

byte header_number[SLOTS], header_length[SLOTS], slot_bytes[SLOTS], bulk_bytes[BULK];
Position consumed;
Position written, seen;  // RingWriter::next_ and consumed_
Position read;           // RingReader::next_
byte undelivered;
bool sender_lives = true, receiver_lives = true;

#define has_message (header_number[read.slot % SLOTS] == wrap(read.slot + 1))
#define fits_short(at) (wrap(written.slot - at.slot) < SLOTS)
#ifdef NO_BULK_CHECK
#define fits_long(at) fits_short(at)
#else
#define fits_long(at) \
    (fits_short(at) && wrap(bulk_start(written.bulk) - at.bulk) <= BULK - MAX_LONG)
#endif

inline assign(to, from) { to.slot = from.slot; to.bulk = from.bulk }

// Position::step_over
inline step_over(at)
{
    at.slot = wrap(at.slot + 1);
    at.bulk = (length == SHORT -> at.bulk : wrap(bulk_start(at.bulk) + length))
}

#define fill(cell) d_step { check(nothing_overwritten, cell == 0); cell = tag(written.slot) }
#define take(cell) d_step { check(in_order, cell == tag(read.slot)); cell = 0 }

inline store_header()
{
    header_number[written.slot % SLOTS] = wrap(written.slot + 1);
    header_length[written.slot % SLOTS] = length;
    undelivered++
}

active proctype sender() provided (sender_lives)
{
    byte length;
    do
    // RingWriter::refresh, for has_room_for_short, has_room_for_long or is_drained
    :: d_step {
           seen.slot != consumed.slot -> assign(seen, consumed);
           check(nothing_left, seen.slot != written.slot || undelivered == 0)
       }
    // Endpoint::send
    :: if
       :: fits_short(seen)
       :: atomic { fits_long(seen) -> length = 1 }
       :: atomic { fits_long(seen) -> length = MAX_LONG }
       fi;
#ifdef HEADER_FIRST
       d_step { store_header() }
#endif
       if
       :: length == SHORT -> fill(slot_bytes[written.slot % SLOTS])
       :: length == 1 -> fill(bulk_at(written.bulk, 0))
       :: length == MAX_LONG -> fill(bulk_at(written.bulk, 0)); fill(bulk_at(written.bulk, 1))
       fi;
       // RingWriter::publish
       d_step {
#ifndef HEADER_FIRST
           store_header();
#endif
           step_over(written);
           length = 0
       }
    od
}

active proctype receiver() provided (receiver_lives)
{
    byte length;
    do
    // RingReader::drain, for one message of a batch
    :: atomic { has_message -> length = header_length[read.slot % SLOTS] }
#ifdef RELEASE_FIRST
       d_step { assign(consumed, read); step_over(consumed) }
#endif
       if
       :: length == SHORT -> take(slot_bytes[read.slot % SLOTS])
       :: length == 1 -> take(bulk_at(read.bulk, 0))
       :: length == MAX_LONG -> take(bulk_at(read.bulk, 0)); take(bulk_at(read.bulk, 1))
       fi;
       d_step { header_length[read.slot % SLOTS] = 0; step_over(read); undelivered--; length = 0 }
    // The end of the batch
    :: d_step { consumed.slot != read.slot -> assign(consumed, read) }
    // Inbox::Ring::is_spent
#ifdef EMPTY_BEFORE_GONE
    :: !has_message -> if :: !sender_lives -> break :: else fi
#else
    :: !sender_lives -> if :: !has_message -> break :: else fi
#endif
    od;
    check(nothing_left, undelivered == 0)
}

active proctype fate()
{
    if
    :: sender_lives = false
    :: receiver_lives = false
    :: skip -> timeout -> check(never_stuck, false)
    fi
}
