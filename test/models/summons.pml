// Summonses and rounds: an initiator that may die, an owner's progress that may stop at any time,
// and the owner's service thread.
#include "property.pml"

mtype = {
    all_land,        // Every posted request is served, with no further call from either side.
    line_forgotten   // The owner lets go of a dead initiator's line.
}

#define REQUESTS 2
#define IDLE_ROUNDS 2

// Requests are counted. Those from `visible` to `posted` are in the initiator's store buffer.
byte posted, visible, served;
byte posted_at_mark;
bool token_held;

bool watched, summoned;  // LineLayout
byte summonses;          // In the socket
bool initiator_lives = true, hung_up, presence_expired;

bool is_listed = true;  // In Desk::clients_
bool has_watch;         // In Desk::watched_, so that the timer runs
byte served_at_last_round, idle_rounds;

#define has_request (served < visible)

active proctype store_buffer()
{
    do :: atomic { visible < posted -> visible++ } od
}

// Line::summon. The exchange empties the store buffer.
inline summon()
{
    atomic { visible = posted; was_summoned = summoned; summoned = true }
    atomic { summonses = summonses + !was_summoned; was_summoned = false }
}

// RequestQueue::publish
active proctype initiator() provided (initiator_lives)
{
    bool was_summoned;
    do
    :: atomic { posted < REQUESTS -> posted++ }
       if
       :: !watched -> summon()
       :: watched -> if :: summon() :: skip fi  // RequestQueue::press; a pulse may be stale
       fi
    :: break
    od
}

// Client::serve
inline serve(goes_on)
{
    if
    :: atomic { !token_held -> token_held = true }
       do
       :: has_request -> served++; if :: goes_on :: else -> break fi
       :: else -> break
       od;
       token_held = false
    :: token_held
    fi
}

// Errands::attend_to
active proctype owner_progress()
{
    do
    :: has_request -> serve(false)
    :: break
    od
}

// Desk::watch
inline watch()
{
    atomic {
        served_at_last_round = (has_watch -> served_at_last_round : served);
        idle_rounds = (has_watch && watched -> idle_rounds : 0);
        has_watch = true;
        watched = true
    }
}

// Desk::forget
inline forget() { atomic { has_watch = false; is_listed = false } }

// Client::is_spent. Only the service thread changes presence_expired.
#define is_spent (presence_expired && !has_request)

active proctype service()
{
    byte count;
    do
    // Desk::answer
    :: atomic { is_listed && summonses > 0 -> summonses-- }
       // Desk::stay_with
       if :: serve(true) :: skip fi;
#ifndef SUMMONED_STAYS
       summoned = false;
#endif
       serve(true);
       if
       :: is_spent -> forget()
#ifdef NO_WATCH
       :: else
#else
       :: else -> watch()
#endif
       fi
    // Desk::make_round. No store stays in a buffer for a whole period.
    :: has_watch && visible >= posted_at_mark ->
       serve(true);
       count = served;
       if
       :: is_spent -> forget()
       :: else ->
          if
          :: count != served_at_last_round || has_request ->
             atomic { served_at_last_round = count; idle_rounds = 0; watched = true }
          :: else ->
             atomic {
                 idle_rounds++;
                 if
                 :: idle_rounds == IDLE_ROUNDS ->
                    watched = false;
                    posted_at_mark = posted;
#ifdef NO_LAST_ROUND
                    has_watch = false
#endif
                 :: idle_rounds > IDLE_ROUNDS -> has_watch = false
                 :: else
                 fi
             }
          fi
       fi;
       count = 0
    // Desk::review_all, on a departure
    :: atomic { is_listed && hung_up -> hung_up = false; presence_expired = true }
       if
       :: is_spent -> forget()
#ifdef REVIEW_LOOKS_TWICE
       :: else -> if :: has_request -> watch() :: else fi
#else
       :: else -> watch()
#endif
       fi
    od
}

active proctype fate()
{
    if
    :: skip
    :: initiator_lives = false; atomic { visible == posted -> hung_up = true }
    fi;
    timeout -> atomic {
        check(all_land, served == posted);
        check(line_forgotten, initiator_lives || !is_listed)
    }
}
