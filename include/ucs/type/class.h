/* Classes for C: a struct with a constructor, a destructor and one base, its field `super`. */

#ifndef UCS_OBJECT_H_
#define UCS_OBJECT_H_

#include <ucs/sys/preprocessor.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

/* generated from ucs/class.rs only ucs_class* */

typedef struct ucs_class ucs_class_t;

/** Builds one class's part of an object. The macros cast it to its real type. */
typedef ucs_status_t (*ucs_class_init_func_t)(void *obj, ...);

/** Tears down one class's part of an object. */
typedef void (*ucs_class_cleanup_func_t)(void *obj);

/** A class, as `UCS_CLASS_DEFINE` describes it. */
struct ucs_class {
    const char *name;
    /** Bytes in an object. */
    size_t size;
    struct ucs_class *superclass;
    ucs_class_init_func_t init;
    ucs_class_cleanup_func_t cleanup;
};

/**
 * Tears down `obj`, from its own class to the root. If `limit` is not negative, only that many
 * classes nearest the root were built, and the others are skipped.
 */
void ucs_class_call_cleanup_chain(ucs_class_t *cls, void *obj, int limit);

/** Allocates an object of a class, not yet built. Null if memory ran out. */
void *ucs_class_malloc(ucs_class_t *cls);

/** Frees what `ucs_class_malloc` returned. */
void ucs_class_free(void *obj);

/** In a build with assertions, checks that a constructor that failed gave no object. */
void ucs_class_check_new_func_result(ucs_status_t status, void *obj);

/* end of generated part */

/* The names that belong to a class. UCC builds its own macros on those that start with `_`. */
#define _UCS_CLASS_DECL_NAME(type) UCS_PP_TOKENPASTE(type, _class)
#define _UCS_CLASS_INIT_NAME(type) UCS_PP_TOKENPASTE(type, _init)
#define _UCS_CLASS_CLEANUP_NAME(type) UCS_PP_TOKENPASTE(type, _cleanup)
#define UCS_CLASS_NAME(type) _UCS_CLASS_DECL_NAME(type)
#define UCS_CLASS_NEW_FUNC_NAME(type) UCS_PP_TOKENPASTE(type, _new)
#define UCS_CLASS_DELETE_FUNC_NAME(type) UCS_PP_TOKENPASTE(type, _delete)

/**
 * The heads of a constructor and a destructor, whose object is `self`. `_init_count` tells how
 * many bases are built, and so must be destroyed if the constructor fails.
 */
#define UCS_CLASS_INIT_FUNC(type, ...) \
    ucs_status_t _UCS_CLASS_INIT_NAME(type)(type *self, ucs_class_t *_myclass, \
                                            int *_init_count __VA_OPT__(,) __VA_ARGS__)
#define UCS_CLASS_CLEANUP_FUNC(type) void _UCS_CLASS_CLEANUP_NAME(type)(type *self)

/** Declares a class. The arguments after `type` are its constructor's. */
#define UCS_CLASS_DECLARE(type, ...) \
    UCS_CLASS_INIT_FUNC(type, __VA_ARGS__); \
    extern ucs_class_t UCS_CLASS_NAME(type);

/** Defines a class, after its constructor and destructor. `base` is `void` if it has none. */
#define UCS_CLASS_DEFINE(type, base) \
    extern ucs_class_t UCS_CLASS_NAME(base); \
    ucs_class_t UCS_CLASS_NAME(type) = { \
        .name = UCS_PP_MAKE_STRING(type), \
        .size = sizeof(type), \
        .superclass = &UCS_CLASS_NAME(base), \
        .init = (ucs_class_init_func_t)(void (*)(void))_UCS_CLASS_INIT_NAME(type), \
        .cleanup = (ucs_class_cleanup_func_t)_UCS_CLASS_CLEANUP_NAME(type), \
    };

/** The root of all classes. */
UCS_CLASS_DECLARE(void)

/** How many classes an object of `cls` is made of. */
static inline int ucs_class_depth_(const ucs_class_t *cls)
{
    return cls ? 1 + ucs_class_depth_(cls->superclass) : 0;
}

/** An object under construction, and how many of its classes are built. */
struct ucs_class_work_ {
    ucs_class_t *cls;
    void *self;
    int built;
};

/** Passes on a constructor's result, after tearing down what a failed one left. */
static inline ucs_status_t ucs_class_finish_(const struct ucs_class_work_ *work,
                                             ucs_status_t result)
{
    if (result != UCS_OK) {
        ucs_class_call_cleanup_chain(work->cls, work->self, work->built);
    }
    return result;
}

/** Passes on the result of building the base of `cls`, and counts all of a base that is built. */
static inline ucs_status_t ucs_class_count_base_(const ucs_class_t *cls, int *built,
                                                 ucs_status_t result)
{
    *built = result == UCS_OK ? ucs_class_depth_(cls->superclass) : *built;
    return result;
}

END_C_DECLS

/** Calls the constructor of `type`, whose class is `cls`. */
#define UCS_CLASS_RUN_(type, cls, object, built, ...) \
    _UCS_CLASS_INIT_NAME(type)((type *)(object), cls, built __VA_OPT__(,) __VA_ARGS__)

/** In a constructor: builds the base, and returns its error if that fails. */
#define UCS_CLASS_CALL_SUPER_INIT(base, ...) \
    for (ucs_status_t ucs_refusal_ = ucs_class_count_base_( \
             _myclass, _init_count, \
             UCS_CLASS_RUN_(base, _myclass->superclass, &self->super, _init_count, __VA_ARGS__)); \
         ucs_refusal_ != UCS_OK;) { \
        return ucs_refusal_; \
    }

/** Builds an object in memory that the caller has, and gives a status. */
#define UCS_CLASS_INIT(type, object, ...) \
    ({ \
        struct ucs_class_work_ ucs_work_ = {&UCS_CLASS_NAME(type), object, 1 /* the root */}; \
        ucs_class_finish_(&ucs_work_, UCS_CLASS_RUN_(type, ucs_work_.cls, ucs_work_.self, \
                                                     &ucs_work_.built, __VA_ARGS__)); \
    })

/** Allocates and builds an object, and gives a status. `*object_p` is null on failure. */
#define UCS_CLASS_NEW(type, object_p, ...) \
    ({ \
        void *ucs_new_ = ucs_class_malloc(&UCS_CLASS_NAME(type)); \
        ucs_status_t ucs_new_status_ = \
            ucs_new_ ? UCS_CLASS_INIT(type, ucs_new_, __VA_ARGS__) : UCS_ERR_NO_MEMORY; \
        if (ucs_new_ && ucs_new_status_ != UCS_OK) { \
            ucs_class_free(ucs_new_); \
            ucs_new_ = NULL; \
        } \
        *(object_p) = (__typeof__(*(object_p)))ucs_new_; \
        ucs_new_status_; \
    })

/* `CLEANUP` undoes `INIT`, and `DELETE` undoes `NEW`. */
#define UCS_CLASS_CLEANUP(type, object) \
    { ucs_class_call_cleanup_chain(&UCS_CLASS_NAME(type), object, -1); }
#define UCS_CLASS_DELETE(type, object) { UCS_CLASS_CLEANUP(type, object) ucs_class_free(object); }

/** A function `TYPE_delete` that takes a pointer to `seen_as`. */
#define UCS_CLASS_DECLARE_DELETE_FUNC(type, seen_as) \
    void UCS_CLASS_DELETE_FUNC_NAME(type)(seen_as *self)
#define UCS_CLASS_DEFINE_DELETE_FUNC(type, seen_as) \
    UCS_CLASS_DECLARE_DELETE_FUNC(type, seen_as) UCS_CLASS_DELETE(type, self)

/* For `UCS_PP_FOREACH`: a parameter from an `(index, type)` pair, and that parameter passed on. */
#define _UCS_CLASS_INIT_ARG_DEFINE(unused, pair) \
    UCS_PP_TUPLE_1 pair UCS_PP_TOKENPASTE(arg, UCS_PP_TUPLE_0 pair),
#define _UCS_CLASS_INIT_ARG_PASS(unused, index) , UCS_PP_TOKENPASTE(arg, index)

#endif
