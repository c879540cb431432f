// The message ring: one sender, one receiver, and no end of messages. Either side may die.
#include "property.pml"

mtype = {
    in_order,             // Each message is delivered whole, once, and in its turn.
    nothing_overwritten,  // The sender writes over no byte that is yet to be delivered.
    nothing_left,         // A ring is dropped, or counts as drained, only with all delivered.
    never_stuck           // While both live, one of them can go on.
}

#define SLOTS 2
#define MAX_LONG 2
#define SHORT 0

// A long message starts below the window, which may be anything up to this at any time.
#define MAX_WINDOW 3
#define BULK_LAP 8

// Positions wrap after four laps. A header's lap number never recurs, so delivery clears the header.
#define wrap_slot(position) ((position) & (4 * SLOTS - 1))
#define wrap_bulk(position) ((position) & (4 * BULK_LAP - 1))
#define bulk_at(position, offset) bulk_bytes[(position) % BULK_LAP + offset]

// Bytes hold their message's tag. Delivery clears them, so that an overwrite shows.
#define tag(slot) (slot + 1)

typedef Position { byte slot; byte bulk }

// A slot holds the header, where a long message starts, and the positions after the message.
byte header_number[SLOTS], header_length[SLOTS], start[SLOTS];
Position after[SLOTS];
byte slot_bytes[SLOTS], bulk_bytes[MAX_WINDOW - 1 + MAX_LONG];
Position consumed;
Position written, seen;  // AmSender
Position read;           // AmReceiver
byte undelivered;
bool sender_lives = true, receiver_lives = true;

#define has_message (header_number[read.slot % SLOTS] == tag(read.slot))
#define fits_short(at) (wrap_slot(written.slot - at.slot) < SLOTS)
#ifdef NO_BULK_CHECK
#define fits_long(at) fits_short(at)
#else
#define fits_long(at) \
    (fits_short(at) && \
     (wrap_bulk(written.bulk - at.bulk) <= BULK_LAP - MAX_LONG || at.slot == written.slot))
#endif
#define next_lap(position) wrap_bulk(((position) + BULK_LAP - 1) / BULK_LAP * BULK_LAP)

inline assign(to, from) { to.slot = from.slot; to.bulk = from.bulk }

#define fill(cell) d_step { check(nothing_overwritten, cell == 0); cell = tag(written.slot) }
#define take(cell) d_step { check(in_order, cell == tag(read.slot)); cell = 0 }

// AmSender::publish, which may end either lap.
inline store_header()
{
    start[written.slot % SLOTS] = (length == SHORT -> 0 : written.bulk);
    next.bulk = written.bulk + length;
    if
    :: length == SHORT || next.bulk % BULK_LAP < MAX_WINDOW
    :: length != SHORT -> next.bulk = next_lap(next.bulk)
    fi;
    if
    :: next.slot = wrap_slot(written.slot + 1)
    :: next.slot = wrap_slot((written.slot | (SLOTS - 1)) + 1)
    fi;
    assign(after[written.slot % SLOTS], next);
    header_number[written.slot % SLOTS] = tag(written.slot);
    header_length[written.slot % SLOTS] = length;
    undelivered++
}

active proctype sender() provided (sender_lives)
{
    byte length;
    Position next;
    do
    // AmSender::refresh, for has_room_for_short, has_room_for_long or is_drained
    :: d_step {
           seen.slot != consumed.slot -> assign(seen, consumed);
           check(nothing_left, seen.slot != written.slot || undelivered == 0)
       }
    // AmSender::shrink
    :: d_step {
           seen.slot == written.slot && written.bulk % BULK_LAP != 0 ->
           written.bulk = next_lap(written.bulk)
       }
    // Endpoint::send
    :: if
       :: fits_short(seen)
       :: atomic { fits_long(seen) -> length = 1 }
       :: atomic { fits_long(seen) -> length = MAX_LONG }
       fi;
#ifdef HEADER_FIRST
       atomic { store_header() }
#endif
       if
       :: length == SHORT -> fill(slot_bytes[written.slot % SLOTS])
       :: length == 1 -> fill(bulk_at(written.bulk, 0))
       :: length == MAX_LONG -> fill(bulk_at(written.bulk, 0)); fill(bulk_at(written.bulk, 1))
       fi;
       atomic {
#ifndef HEADER_FIRST
           store_header();
#endif
           assign(written, next);
           next.slot = 0;
           next.bulk = 0;
           length = 0
       }
    od
}

#define here (read.slot % SLOTS)

active proctype receiver() provided (receiver_lives)
{
    byte length, index;
    do
    // AmReceiver::receive, for one message of a batch
    :: atomic { has_message -> index = here; length = header_length[index] }
#ifdef RELEASE_FIRST
       d_step { assign(consumed, after[index]) }
#endif
       if
       :: length == SHORT -> take(slot_bytes[index])
       :: length == 1 -> take(bulk_at(start[index], 0))
       :: length == MAX_LONG -> take(bulk_at(start[index], 0)); take(bulk_at(start[index], 1))
       fi;
       d_step {
           read.slot = after[index].slot;
           read.bulk = (length == SHORT -> read.bulk : after[index].bulk);
           header_number[index] = 0;
           header_length[index] = 0;
           start[index] = 0;
           after[index].slot = 0;
           after[index].bulk = 0;
           undelivered--;
           length = 0;
           index = 0
       }
    // The end of the batch
    :: d_step { consumed.slot != read.slot -> assign(consumed, read) }
    // ConnectionService::review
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
