// The request ring: an initiator, and the owner's progress and service threads, which share a
// token. The owner may die, one thread at a time. summons.pml shows that someone comes to serve.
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

byte sent, collected, disowned;  // RequestQueue
bool cut_seen;
byte served;                     // Client
bool token_held;

#define PROGRESS 0
#define SERVICE 1
bool lives[2] = true;
#define lifeline lives[SERVICE]

byte carried_out, answered_in_life, ended;

#define over (collected > disowned -> collected : disowned)
#define has_news (answered[collected % SLOTS] || !lifeline)
#define has_request (number[served % SLOTS] == served + 1)

#define end_operation(position) check(ends_once, ended == position); ended++

// RequestQueue::disown
inline disown()
{
    do
    :: over < sent -> end_operation(over); disowned = over + 1
    :: else -> break
    od
}

// RequestQueue::collect_some
inline collect()
{
#ifndef CUT_READ_LAST
    is_cut = !lifeline;
#endif
    do
    :: collected < sent && answered[collected % SLOTS] ->
       atomic {
           if
           :: collected >= disowned ->  // RequestQueue::deliver
              check(true_answer, result[collected % SLOTS] == collected + 1);
              end_operation(collected)
           :: else
           fi;
           collected++
       }
    :: else -> break
    od;
#ifdef CUT_READ_LAST
    is_cut = !lifeline;
#endif
    atomic {
        if
        :: is_cut ->
           check(no_answer_missed, over >= answered_in_life);
           disown();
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
       :: collect()                                                    // Transfers::advance
       :: atomic { !has_cancelled -> has_cancelled = true; disown() }  // Transfers::cancel
       fi;
       // RequestQueue::make_room
       do
#ifdef NO_ROOM_CHECK
       :: break
#else
       :: sent - collected < SLOTS -> break
       :: else -> has_news -> collect()
#endif
       od;
       // RequestQueue::move and publish
       if
#ifndef POST_AFTER_CUT
       // A thread of the dying owner may still be at work on the slot.
       :: atomic { cut_seen -> sent++; disown(); collected = sent }
#endif
       :: else ->
          request[sent % SLOTS] = sent + 1;
          atomic { number[sent % SLOTS] = sent + 1; answered[sent % SLOTS] = false; sent++ }
       fi
    :: sent == OPERATIONS && collected < sent -> has_news -> collect()
    :: else -> break
    od
}

// Client::serve. A thread that finds the token held tries again.
proctype server(bit thread) provided (lives[thread])
{
    byte position, copy;
    do
    :: has_request ->
#ifndef NO_TOKEN
       atomic { !token_held -> token_held = true }
#endif
       do
       :: atomic { has_request -> position = served }
          copy = request[position % SLOTS];
          // Run::carry_out
          atomic {
              carried_out++;
              check(in_order, copy == carried_out);
              result[position % SLOTS] = copy;
              copy = 0
          }
          atomic {
              number[position % SLOTS] = position + 1;
              answered[position % SLOTS] = true;
              answered_in_life = (lifeline -> position + 1 : answered_in_life)
          }
          atomic { served = position + 1; position = 0 }
          if :: skip :: break fi  // Its limit
       :: !has_request -> break
       od;
       token_held = false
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
