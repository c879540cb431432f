// The request ring: an initiator, and the owner's progress and service threads, which share a
// token. The owner may die, one thread at a time. service.pml shows that someone comes to serve.
#include "property.pml"

mtype = {
    in_order,          // Each request is carried out whole, once, and in its turn.
    ends_once,         // Every operation is either delivered or failed, once.
    true_answer,       // A delivered result is that of its own request.
    no_answer_missed   // The owner's death fails no request that it had answered.
}

#define SLOTS 2
#define OPERATIONS 4

// Operations are numbered from 1. A request and its result are that number.
byte number[SLOTS], request[SLOTS], result[SLOTS];
bool answered[SLOTS];

byte sent, collected, cancelled;  // RequestSender
bool cut_seen;
byte served;                     // RequestExecutor
bool is_locked;

#define PROGRESS 0
#define SERVICE 1
bool lives[2] = true;
#define liveness lives[SERVICE]

byte carried_out, answered_in_life, ended;

#define over (collected > cancelled -> collected : cancelled)
#define has_news (answered[collected % SLOTS] || !liveness)
#define has_request (number[served % SLOTS] == served + 1)

#define end_operation(position) check(ends_once, ended == position); ended++

// RequestSender::cancel
inline cancel()
{
    do
    :: over < sent -> end_operation(over); cancelled = over + 1
    :: else -> break
    od
}

// RequestSender::collect_responses
inline collect()
{
#ifndef CUT_READ_LAST
    is_cut = !liveness;
#endif
    do
    :: collected < sent && answered[collected % SLOTS] ->
       atomic {
           if
           :: collected >= cancelled ->  // RequestSender::deliver
              check(true_answer, result[collected % SLOTS] == collected + 1);
              end_operation(collected)
           :: else
           fi;
           collected++
       }
    :: else -> break
    od;
#ifdef CUT_READ_LAST
    is_cut = !liveness;
#endif
    atomic {
        if
        :: is_cut ->
           check(no_answer_missed, over >= answered_in_life);
           cancel();
           collected = sent;
           cut_seen = true
        :: else
        fi;
        is_cut = false
    }
}

active proctype initiator()
{
    bool is_cut, has_cancelled;
    do
    :: sent < OPERATIONS ->
       if
       :: skip
       :: collect()                                                    // RmaSender::advance
       :: atomic { !has_cancelled -> has_cancelled = true; cancel() }  // RmaSender::cancel
       fi;
       // RequestSender::make_room
       do
#ifdef NO_ROOM_CHECK
       :: break
#else
       :: sent - collected < SLOTS -> break
       :: else -> has_news -> collect()
#endif
       od;
       // RequestSender::send_copy and publish
       if
#ifndef POST_AFTER_CUT
       // A thread of the dying owner may still be at work on the slot.
       :: atomic { cut_seen -> sent++; cancel(); collected = sent }
#endif
       :: else ->
          request[sent % SLOTS] = sent + 1;
          atomic { number[sent % SLOTS] = sent + 1; answered[sent % SLOTS] = false; sent++ }
       fi
    :: sent == OPERATIONS && collected < sent -> has_news -> collect()
    :: else -> break
    od
}

// RequestExecutor::serve. A thread that finds the token held tries again.
proctype server(bit thread) provided (lives[thread])
{
    byte position, copy;
    do
    :: has_request ->
#ifndef NO_LOCK
       atomic { !is_locked -> is_locked = true }
#endif
       do
       :: atomic { has_request -> position = served }
          copy = request[position % SLOTS];
          // RequestRun::carry_out
          atomic {
              carried_out++;
              check(in_order, copy == carried_out);
              result[position % SLOTS] = copy;
              copy = 0
          }
          atomic {
              number[position % SLOTS] = position + 1;
              answered[position % SLOTS] = true;
              answered_in_life = (liveness -> position + 1 : answered_in_life)
          }
          atomic { served = position + 1; position = 0 }
          if :: skip :: break fi  // Its limit
       :: !has_request -> break
       od;
       is_locked = false
    od
}

init
{
    atomic { run server(PROGRESS); run server(SERVICE) }
    if
    :: skip
    :: lives[PROGRESS] = false; lives[SERVICE] = false
    :: lives[SERVICE] = false; lives[PROGRESS] = false
    fi;
    timeout -> check(ends_once, ended == OPERATIONS)
}
