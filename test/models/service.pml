// Who serves a request: an initiator that may die, a target's progress that may stop at any time, and
// the target's service thread.
#include "property.pml"

mtype = {
    all_land,            // Every posted request is served, with no further call from either side.
    served_unticked,     // One whose initiator asked for service does not have to wait for a tick.
    connection_removed   // The target lets go of a dead initiator's connection.
}

#define REQUESTS 3

// Requests are counted. Those from `visible` to `posted` are in the initiator's store buffer.
byte posted, visible, served, asked_for;
bool is_locked;

bool service_is_requested;  // ConnectionControl
bool wakeup;                // In the socket, with its bit of the doorbell
bool initiator_lives = true, sockets_closed;
bool is_listed = true;      // In Listener::connections_
bool has_left;              // InboundConnection::initiator_has_left
bool progress_ran, may_tick;

#define has_request (served < visible)

active proctype store_buffer()
{
    do :: atomic { visible < posted -> visible++ } od
}

// RequestSender::publish and Connection::make_sure_of_service. The heartbeat may be stale.
active proctype initiator() provided (initiator_lives)
{
    bool was_requested;
    do
    :: atomic { posted < REQUESTS -> posted++ }
       if
       :: atomic {
              visible = posted;  // The exchange empties the store buffer.
              was_requested = service_is_requested;
              service_is_requested = true
          }
          atomic { wakeup = wakeup || !was_requested; was_requested = false; asked_for = posted }
       :: skip
       fi
    :: break
    od
}

// RequestExecutor::serve
inline execute(goes_on)
{
    if
    :: atomic { !is_locked -> is_locked = true }
       do
       :: has_request -> served++; if :: goes_on :: else -> break fi
       :: else -> break
       od;
       is_locked = false
    :: is_locked
    fi
}

// Poller::serve_requests
active proctype progress()
{
    do
    :: atomic { has_request -> progress_ran = true } execute(false)
    :: break
    od
}

// ConnectionService::serve
inline serve()
{
    if :: execute(true) :: skip fi;
#ifndef REQUESTED_STAYS
    service_is_requested = false;
#endif
#ifndef NO_LAST_LOOK
    execute(true);
#endif
    skip
}

active proctype service()
{
    bool had_request;
    do
    // ConnectionService::answer_doorbells
    :: atomic { is_listed && wakeup -> wakeup = false } serve()
    // ConnectionService::review. Ticks that would find nothing are left out.
    :: is_listed && may_tick && (has_request || sockets_closed) ->
       has_left = sockets_closed;
       had_request = has_request;
#ifdef NO_TICK
       if :: had_request -> break :: else fi;
#endif
       if
       :: had_request -> !is_locked; serve()
#ifdef NEVER_REMOVED
       :: else -> break
#else
       :: else -> is_listed = !has_left
#endif
       fi;
       had_request = false
    od
}

active proctype fate()
{
    if
    :: skip
    :: initiator_lives = false; atomic { visible == posted -> sockets_closed = true }
    fi;
    if
    :: skip; timeout -> check(served_unticked, progress_ran || !initiator_lives || served >= asked_for)
    :: skip
    fi;
    may_tick = true;
    timeout -> atomic {
        check(all_land, served == posted);
        check(connection_removed, initiator_lives || !is_listed)
    }
}
